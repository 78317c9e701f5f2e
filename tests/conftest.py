import os

from hypothesis import settings

os.environ["HF_HUB_OFFLINE"] = "1"  # the suite needs no download

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
