"""`match`: the local features on which two photos agree, and the affine map between them."""

from PIL import Image

from ..base.console import print_json
from ..base.errors import UserError
from ..datasets.images.contact_sheet import check_path, write_picture
from ..datasets.images.reading import UnreadableImage
from ..datasets.photos.photo import Photo
from ..inference.describer import Describer
from ..inference.model import open_model
from ..retrieval import matching
from ..settings.retrieval import MatchSettings


def run(settings: MatchSettings) -> None:
    if settings.output:
        check_path(settings.output)
    describer = Describer(open_model(settings), max_side=settings.max_side)
    describer.settle_white_level([*map(Photo.of, settings.images)])
    first, second = (_read(path, describer) for path in settings.images)
    found = matching.match(*(describer.local_features(Photo.of(each)) for each in (first, second)))
    if settings.output:
        write_picture(settings.output, matching.draw_match((first, second), found))
    affine = None if found.affine is None else found.affine.round(5).tolist()
    print_json({"inliers": len(found.inliers), "affine": affine})


def _read(path: str, describer: Describer) -> Image.Image:
    try:
        return describer.model.read(path).rgb
    except UnreadableImage as error:
        raise UserError(f"{path} cannot be read as an image: {error}. Check --images.") from None
