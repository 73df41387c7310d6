"""The only module that imports torch."""

from __future__ import annotations

import numpy as np
import torch
from botorch.acquisition.analytic import LogExpectedImprovement
from botorch.models import SingleTaskGP
from botorch.models.kernels.categorical import CategoricalKernel
from botorch.optim.fit import fit_gpytorch_mll_scipy
from gpytorch.constraints import GreaterThan
from gpytorch.kernels import ScaleKernel
from gpytorch.mlls import ExactMarginalLogLikelihood
from gpytorch.priors import GammaPrior

from rolecast_selectors._planned import Floats, Indices


def expected_improvement(tried: Indices, merit: Floats, options: Indices) -> Floats:
    """The log of each option's expected improvement on the best `merit`."""
    # BoTorch wants inputs in the unit cube. The kernel only asks whether two are equal.
    span = max(tried.max(), options.max(), 1)
    kernel = CategoricalKernel(
        ard_num_dims=tried.shape[1], lengthscale_prior=GammaPrior(3.0, 3.0), lengthscale_constraint=GreaterThan(0.01)
    )
    targets = torch.from_numpy(merit).unsqueeze(-1)
    model = SingleTaskGP(
        torch.from_numpy(tried / span),
        targets,
        covar_module=ScaleKernel(kernel, outputscale_prior=GammaPrior(2.0, 1.0)),
    )
    # A single run from fixed starting values: BoTorch's retries would draw on torch's global random state.
    with torch.enable_grad():
        fit_gpytorch_mll_scipy(ExactMarginalLogLikelihood(model.likelihood, model), options={"ftol": 1e-4})
    with torch.no_grad():
        acquisition = LogExpectedImprovement(model.eval(), best_f=targets.max())
        return np.asarray(acquisition(torch.from_numpy(options / span).unsqueeze(1)), dtype=np.float64)
