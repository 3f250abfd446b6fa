"""Class labels, as data and models share them."""
