from .collecting import collect as collect
from .progress import status as status
from .serving import serve as serve
