# The public names. `__init__.py` reads this list, and imports each name on first use.

from . import datasets as datasets
from . import estimators as estimators
from . import kernels as kernels
from . import plots as plots
from ._errors import InputError as InputError
from .analysis.analyse import Analysis as Analysis
from .analysis.analyse import analyse as analyse
from .assessment.effects.table import compare_effects as compare_effects
from .assessment.validation import Validation as Validation
from .assessment.validation import validate as validate
from .data.preparation import prepare as prepare
from .data.read import read as read
from .diagnostics.approximation import check_approximation as check_approximation
from .diagnostics.calibration import Calibration as Calibration
from .diagnostics.calibration import calibrate as calibrate
from .diagnostics.model_checks import check_model as check_model
from .inference.approximate.laplace import laplace as laplace
from .inference.approximate.variational import variational as variational
from .inference.gibbs.sampler import gibbs as gibbs
from .inference.given_draws import from_draws as from_draws
from .inference.marginal_likelihood.evidence import evidence as evidence
from .inference.posterior import Posterior as Posterior
from .inference.posterior import posterior as posterior
from .inference.sampling.nuts import nuts as nuts
from .inference.simulation import simulate as simulate
from .models.base import Model as Model
from .models.gsppca.model import GsPPCA as GsPPCA
from .models.stpca.model import StPCA as StPCA
from .published.sparse.path import sparsity_path as sparsity_path
from .published.vem.selection import vem as vem
from .report.page import write_report as write_report
from .results.evidence import Evidence as Evidence
from .results.fit import Fit as Fit
from .results.fit import load as load
from .selection.choice.choose import Choice as Choice
from .selection.choice.choose import choose_model as choose_model
from .selection.comparison import Comparison as Comparison
from .selection.comparison import compare_models as compare_models
from .studies.runner import run_study as run_study
from .targets.spstpca.piloted import SpStPCA as SpStPCA

__version__: str
