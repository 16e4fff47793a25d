from .cutting import cuts as cuts
from .demonstration import demo as demo
from .extraction import extract as extract
from .inspection import info as info
from .probing import probe as probe
from .prosody_table import prosody as prosody
from .reporting import report as report
