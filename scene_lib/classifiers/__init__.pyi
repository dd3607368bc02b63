from .centroids import CentroidVote as CentroidVote
from .group_lasso import ModalityAware as ModalityAware
from .logistic import LogisticRegression as LogisticRegression
from .neighbours import NearestNeighbour as NearestNeighbour
from .perceptron import Perceptron as Perceptron
from .svm import KernelSVM as KernelSVM
from .svm import LinearSVM as LinearSVM
from .zero_shot import ZeroShot as ZeroShot
