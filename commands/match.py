"""`match`: the local features on which two photos agree, and the affine map between them."""

from ..base.console import print_json
from ..settings.retrieval import MatchSettings
from ..workflows.search.pair_matching import match_pair


def run(settings: MatchSettings) -> None:
    found = match_pair(settings)
    print_json(
        {"inliers": len(found.inliers), "affine": None if found.affine is None else found.affine.round(5).tolist()}
    )
