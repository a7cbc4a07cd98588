import os

# Many tests expect a CPU's exactness. MMEngine chooses its device when it is first imported.
os.environ.setdefault("CUDA_VISIBLE_DEVICES", "")
