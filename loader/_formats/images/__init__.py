"""Image decoders, and the layouts of image datasets."""
