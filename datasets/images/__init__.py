"""Image files and encoded images: finding, checking, decoding and drawing them."""
