import os
from pathlib import Path

# PyTensor otherwise leaves a file in the temporary folder for every function that it generates.
# The variable reaches the processes that tests start, too.
GENERATED = Path(__file__).parents[1] / ".pytest_cache" / "generated"
os.environ["PYTENSOR_FLAGS"] = f"generated_src_dir='{GENERATED}',{os.getenv('PYTENSOR_FLAGS', '')}"
