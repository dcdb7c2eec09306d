from .options import FileOptions as FileOptions
from .reading import read_measurements as read_measurements
