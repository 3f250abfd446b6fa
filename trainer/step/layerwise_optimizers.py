"""LAMB and LARS. They are Model Garden's, which takes seconds to import, so only runs that use them load this."""

from typing import Any

import tensorflow as tf
from official.modeling.optimization import lamb, lars

from .groups import ByGroup


class Lamb(ByGroup, lamb.LAMB):
    """Model Garden keeps the decay in a variable, which a checkpoint would set back when a resumed run changes it."""

    def __init__(self, rate: Any, decay: float) -> None:
        super().__init__(rate)
        self._decay_setting = decay

    def _prepare_local(self, var_device: str, var_dtype: tf.DType, apply_state: dict[Any, Any]) -> None:
        super()._prepare_local(var_device, var_dtype, apply_state)
        apply_state[var_device, var_dtype]["weight_decay_rate"] = self._decay_setting


class Lars(ByGroup, lars.LARS):
    pass
