from .estimators.logistic import LogisticProbe as LogisticProbe
from .estimators.mlp import MLPProbe as MLPProbe
from .estimators.mlp import MLPRegressionProbe as MLPRegressionProbe
from .estimators.ridge import RidgeProbe as RidgeProbe
from .nuisance import Residualiser as Residualiser
