import pytest

from loader._formats.images import image_jpeg


@pytest.fixture(params=["regions", "upper rows"])
def partial_decoding(request, monkeypatch):
    """Each way to decode part of a JPEG, into blank memory, so that no earlier pixels can stand in."""
    if request.param == "upper rows":
        monkeypatch.setattr(image_jpeg, "compiled", None)
    elif image_jpeg.compiled is None:
        pytest.skip("needs the compiled decoder")
    used_array = image_jpeg._Scratch.array

    def blank_array(*arguments):
        image = used_array(*arguments)
        image[...] = 0
        return image

    monkeypatch.setattr(image_jpeg._Scratch, "array", blank_array)
    return request.param
