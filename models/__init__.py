"""Networks, the tasks that train them, and pretrained weights."""
