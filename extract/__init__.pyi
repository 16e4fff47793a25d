from .cache import Cache as Cache
from .errors import UserError as UserError
