"""TFRecord and MindRecord files, and the Examples in them."""
