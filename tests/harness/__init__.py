"""What the tests and the benchmarks share: the server launcher, the clients and the data generators."""

import os

# Neither this process nor those that it starts may find real AWS credentials, or ask a cloud's metadata address.
for _name in [name for name in os.environ if name.startswith("AWS_")]:
    del os.environ[_name]
os.environ.update(AWS_EC2_METADATA_DISABLED="true", AWS_CONFIG_FILE=os.devnull, AWS_SHARED_CREDENTIALS_FILE=os.devnull)

# Every server is on loopback, where no proxy of the user's could reach it.
os.environ.update(no_proxy="127.0.0.1", NO_PROXY="127.0.0.1")
