"""What the tests and the benchmarks share: the server launcher, the clients and the data generators."""

import os

# Neither this process nor those that it starts may find real AWS credentials, or ask a cloud's metadata address.
for _name in [name for name in os.environ if name.startswith("AWS_")]:
    del os.environ[_name]
os.environ.update(AWS_EC2_METADATA_DISABLED="true", AWS_CONFIG_FILE=os.devnull, AWS_SHARED_CREDENTIALS_FILE=os.devnull)
