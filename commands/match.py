"""`match`: the local features on which two photos agree, and the affine map between them."""

from PIL import Image

from base.faults import Fault
from base.json_data import to_json
from commands.describing import Describer, one_photo_at_a_time
from commands.trained_model import open_model
from datasets.checking.contact_sheet import check_path, write_picture
from datasets.image_files import UnreadableImage, read_picture
from retrieval import matching
from settings.retrieval import MatchSettings


@one_photo_at_a_time()
def run(settings: MatchSettings) -> None:
    if settings.output:
        check_path(settings.output)
    first, second = map(_read, settings.images)
    describer = Describer(open_model(settings), max_side=settings.max_side)
    found = matching.match(describer.local_features(first), describer.local_features(second))
    print(
        to_json(
            {"inliers": len(found.inliers), "affine": None if found.affine is None else found.affine.round(5).tolist()}
        )
    )
    if settings.output:
        write_picture(settings.output, matching.draw_match((first, second), found))


def _read(path: str) -> Image.Image:
    try:
        return read_picture(path).rgb
    except UnreadableImage as error:
        raise Fault(f"{path} cannot be read as an image: {error}. Check --images.") from None
