from .cache.reading import Cache as Cache
from .errors import UserError as UserError
