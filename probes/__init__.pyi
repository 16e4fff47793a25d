from .controls import Residualiser as Residualiser
from .logistic import LogisticProbe as LogisticProbe
from .mlp import MLPProbe as MLPProbe
from .mlp import MLPRegressionProbe as MLPRegressionProbe
from .ridge import RidgeProbe as RidgeProbe
