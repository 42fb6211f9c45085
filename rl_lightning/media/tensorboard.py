"""Show an image file in TensorBoard."""

from pathlib import Path
from typing import TYPE_CHECKING

from PIL import Image
from tensorboard.compat.proto.summary_pb2 import Summary

if TYPE_CHECKING:
    from torch.utils.tensorboard import SummaryWriter


def log_image(writer: "SummaryWriter", tag: str, path: Path, step: int) -> None:
    """Log a PNG or GIF as it is. The image plugin plays a GIF; `add_video` would need moviepy."""
    with Image.open(path) as file:
        width, height = file.size
    image = Summary.Image(
        height=height, width=width, colorspace=3, encoded_image_string=path.read_bytes()
    )
    writer._get_file_writer().add_summary(
        Summary(value=[Summary.Value(tag=tag, image=image)]), step
    )
