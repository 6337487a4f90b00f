from . import evaluation as evaluation
from . import learning as learning
from . import metrics as metrics
from . import publishing as publishing
from . import reporting as reporting
from . import study as study
from ._support.errors import BappsError as BappsError
from .building.run import build as build
from .evaluation import evaluate as evaluate
from .evaluation import score_2afc as score_2afc
from .evaluation import score_jnd as score_jnd
from .formats.arrays import write as write
from .formats.download import download as download
from .formats.importing import import_dataset as import_dataset
from .learning.comparison import compare as compare
from .learning.training import train as train
from .loading.dataset import Dataset as Dataset
from .loading.dataset import load as load
from .loading.summary import info as info
from .metrics import metric as metric
from .photos.reading import read_photo as read_photo
from .publishing.exporting import export as export
from .publishing.run import publish as publish

__version__: str
