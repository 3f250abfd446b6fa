"""`match`: the local features on which two photos agree, and the affine map between them."""

from PIL import Image

from ..base.console import print_json
from ..base.errors import UserError
from ..datasets.images.contact_sheet import check_path, write_picture
from ..datasets.images.reading import UnreadableImage
from ..inference.model import open_model
from ..retrieval import matching
from ..retrieval.describing import Describer
from ..settings.retrieval import MatchSettings


def match_pair(settings: MatchSettings) -> matching.Match:
    if settings.output:
        check_path(settings.output)
    describer = Describer(open_model(settings), max_side=settings.max_side)
    first, second = (_read(path, describer) for path in settings.images)
    found = matching.match(describer.local_features(first), describer.local_features(second))
    if settings.output:
        write_picture(settings.output, matching.draw_match((first, second), found))
    return found


def _read(path: str, describer: Describer) -> Image.Image:
    try:
        return describer.read_photo(path)[0]
    except UnreadableImage as error:
        raise UserError(f"{path} cannot be read as an image: {error}. Check --images.") from None


def run(settings: MatchSettings) -> None:
    found = match_pair(settings)
    print_json(
        {"inliers": len(found.inliers), "affine": None if found.affine is None else found.affine.round(5).tolist()}
    )
