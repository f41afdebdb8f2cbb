"""The names of `mindspore.dataset.vision` that are not built, and what to use instead."""

from __future__ import annotations

from loader._core.unbuilt import not_built

_GROUPS = {
    "AdjustBrightness AdjustContrast AdjustHue AdjustSaturation": "Use RandomColorAdjust with ranges (f, f).",
    "AdjustSharpness": "Use RandomSharpness((f, f)).",
    "Affine": "Use RandomAffine with ranges whose ends are equal.",
    "Posterize": "Use RandomPosterize(bits).",
    "Solarize": "Use RandomSolarize((threshold, threshold)).",
    "ResizedCrop": "Use Crop and then Resize.",
    "PadToSize": "Use CenterCrop, which pads a smaller image, or Pad.",
    "FiveCrop TenCrop": "Call Crop for each place in a function, and pass that to map().",
    "MixUp": "Use MixUpBatch.",
    "RandomAdjustSharpness RandomAutoContrast RandomEqualize RandomInvert": (
        "Put RandomSharpness, AutoContrast, Equalize or Invert in transforms.RandomApply."
    ),
    "RandomResize RandomSelectSubpolicy UniformAugment": (
        "Build it from transforms.RandomChoice, RandomApply and Compose."
    ),
    "AdjustGamma Erase HsvToRgb LinearTransformation Perspective RgbToHsv SliceMode SlicePatches": (
        "Write it as a function of arrays, and pass that to map()."
    ),
    "DecodeVideo VideoDecoder read_video read_video_timestamps": (
        "Decode video with PyAV or OpenCV in a function. The image operations take its (T, H, W, C) array."
    ),
    "read_file read_image ImageReadMode": "Use numpy.fromfile(path, numpy.uint8), and Decode for pixels.",
    "encode_jpeg encode_png write_file write_jpeg write_png": "Encode and save images with Pillow or OpenCV.",
}
_ADVICE = {name: advice for names, advice in _GROUPS.items() for name in names.split()}


def refuse(module: str, name: str) -> AttributeError:
    """Build the error for a name that `module` lacks."""
    return not_built(module, name, _ADVICE)
