"""Lets an optimiser treat groups of weights differently. It overrides private methods of Keras's optimisers."""

from typing import Any, NamedTuple

import tensorflow as tf


class ParameterGroup(NamedTuple):
    lr_scale: float
    decays: bool
    adapts: bool  # LAMB and LARS scale the steps of matrices, but not those of biases and norms.
    reach: float = 1.0  # Multiplies the optimiser's step, but not AdamW's decay.


class ByGroup:
    """Treats each weight as its group says. Model Garden would go by variable names, which differ by replica."""

    def assign_groups(self: Any, groups: list[tuple[tf.Variable, ParameterGroup]]) -> None:
        # Now rather than at the first update, so that restoring can check that nothing is missing.
        self._create_all_weights([weight for weight, _ in groups])
        # Past Keras's tracking, which would put the table into checkpoints.
        vars(self)["_groups"] = {self._identify(weight): group for weight, group in groups}

    def apply_on_replica(self: Any, gradients: list[tf.Tensor], weights: list[tf.Variable]) -> None:
        """Updates this replica's copies. `apply_gradients` waits for the other replicas, which XLA cannot compile."""
        places = {(weight.device, weight.dtype.base_dtype) for weight in weights}
        coefficients = {place: self._fallback_apply_state(*place) for place in places}
        for gradient, weight in zip(gradients, weights, strict=True):
            self._resource_apply_dense(gradient, weight, coefficients)
            if weight.constraint:
                weight.assign(weight.constraint(weight))
        self.iterations.assign_add(1)

    def _identify(self: Any, weight: tf.Variable) -> int:
        """All replicas' copies of a weight lead to the same slot."""
        return id(self.get_slot(weight, self.get_slot_names()[0]))

    def _resource_apply_dense(self: Any, grad: tf.Tensor, var: tf.Variable, apply_state: Any = None) -> Any:
        vars(self)["_group"] = group = self._groups[self._identify(var)]
        if (scale := group.lr_scale * group.reach) != 1:
            place = (var.device, var.dtype.base_dtype)
            usual = (apply_state or {}).get(place) or self._fallback_apply_state(*place)
            apply_state = {place: usual | {"lr_t": usual["lr_t"] * scale}}
        return super()._resource_apply_dense(grad, var, apply_state)  # type: ignore[misc]

    def _do_use_weight_decay(self: Any, _: str) -> bool:
        return self._group.decays

    _use_weight_decay = _do_use_weight_decay

    def _do_layer_adaptation(self: Any, _: str) -> bool:
        return self._group.adapts
