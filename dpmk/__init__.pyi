from .errors import DamagedError as DamagedError
from .errors import DpmkError as DpmkError
from .errors import InputError as InputError
from .errors import StoreError as StoreError
from .storage.feature_writer import write_store as write_store
from .storage.features import FeatureStore as FeatureStore
from .storage.features import open_store as open_store
