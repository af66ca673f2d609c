"""The pretraining methods by name. A method's module, and so torch, is imported only when it is asked for."""

import difflib
import pkgutil
from typing import TYPE_CHECKING

from mvp.config import SettingsError

if TYPE_CHECKING:
    from mvp.objectives.base import Objective

OBJECTIVES = {
    "mvp": "mvp.objectives.multiscale:MVP",
    "mvp-centred": "mvp.objectives.centred:CentredMVP",
    "supervised": "mvp.objectives.supervised:Supervised",
    "cpc": "mvp.objectives.cpc:CPC",
    "dpc": "mvp.objectives.dpc:DPC",
    "cvrl": "mvp.objectives.cvrl:CVRL",
    "cvrl-sequence": "mvp.objectives.cvrl:SequenceCVRL",
    "lstcl": "mvp.objectives.lstcl:LSTCL",
    "constcl": "mvp.objectives.constcl:ConSTCL",
    "time-equivariant": "mvp.objectives.time_equivariant:TimeEquivariant",
}


def objective_class(name: str) -> "type[Objective]":
    if name not in OBJECTIVES:
        (nearest,) = difflib.get_close_matches(name.lower(), OBJECTIVES, n=1, cutoff=0)
        raise SettingsError(
            f"There is no pretraining method {name!r}. Did you mean {nearest!r}? The methods: {', '.join(OBJECTIVES)}."
        )
    return pkgutil.resolve_name(OBJECTIVES[name])
