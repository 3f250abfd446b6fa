"""Networks that turn images into feature maps: the values of --backbone."""
