import numpy as np
import pytest

from core.analysis.studies import Study
from rolecast._analysis.measurements import model_effects
from rolecast._api.result import analysis_of


def test_a_models_effect_allows_for_its_partners_and_its_datapoints():
    ease, study = np.linspace(1, 0, 40), Study("ab", ("planner", "solver"))
    study.add(("a", "a"), ease + 0.5).add(("a", "b"), ease[:5] + 0.1).add(("b", "a"), ease[:10] + 0.3)
    effects = model_effects(study.space, analysis_of(study.result()).search.measurements)
    assert effects["planner"] == pytest.approx({"a": 0.1, "b": -0.1}, abs=1e-3)
    assert effects["solver"] == pytest.approx({"a": 0.2, "b": -0.2}, abs=1e-3)
