"""What is trained to compare losses for retrieval. The PyTorch peer imports this too, so it needs only Python."""

import dataclasses
from pathlib import Path

RESNET18, PER_CLASS, DECAY = "timm/resnet18.a1_in1k", 4, 0.01
LEAST_AREA = 0.4


@dataclasses.dataclass(frozen=True)
class Trial:
    size: int
    batch: int
    steps: int
    rate: float
    is_pretrained: bool  # ResNet-18 with a frozen rotation for its head. Otherwise `four_blocks` from scratch.
    flips: bool = False

    def flags(self) -> list[str]:
        """Without the autoencoder, which the peer lacks. The attention stays, as DELG always has it."""
        if self.is_pretrained:
            model = [f"--init_from=hf:{RESNET18}", "--delg_embedding_layer_dim=512", "--freeze=embedding_layer/kernel"]
            view = f"decode_jpeg_and_inception_crop({self.size}, area_min={100 * LEAST_AREA:g}, antialias=True)"
        else:
            model = [f"--plugin={Path(__file__).with_name('four_blocks.py')}", "--backbone=four_blocks"]
            model += ["--delg_embedding_layer_dim=128"]
            view = f"decode|resize({self.size})|pad_and_crop({self.size // 8}, fill=255)"
        return [
            *model,
            *("--task=delf", "--delg_global_features", "--nouse_autoencoder", "--delg_whitening_init=orthogonal"),
            *(f"--image_size={self.size}", f"--pp_train={view}{'|flip_lr' * self.flips}|{{value_range}}"),
            *(f"--batch_size={self.batch}", f"--max_iters={self.steps}", f"--warmup_steps={self.steps // 10}"),
            *("--optimizer=adamw", f"--initial_lr={self.rate}", "--lr_schedule=cosine", f"--weight_decay={DECAY}"),
            *("--clip_norm=0", "--delg_scale_factor_init=16"),
        ]


TRIALS = {
    "omniglot": Trial(32, 128, 600, 3e-3, is_pretrained=False),
    "grocery": Trial(96, 32, 150, 3e-3, is_pretrained=True, flips=True),
    "nyala": Trial(96, 32, 150, 3e-3, is_pretrained=True),
}
