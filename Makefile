# The newest Python for which every library has a build, if it is here.
PYTHON ?= $(or $(shell command -v python$$(cat .python-version)),python3)
BIN := .venv/bin
# Bytecode is cached even where the environment forbids it, since many tests start Python again.
PYTEST := OMP_NUM_THREADS=1 PYTHONDONTWRITEBYTECODE= $(BIN)/pytest -n 2 --dist worksteal

.PHONY: demo lint quick test install

demo: .venv/all.installed
	$(BIN)/python tools/train.py configs/detection/ssdlite_shufflenet_g2_coco.py --demo

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

quick: lint
	$(PYTEST) -m "not slow" --durations 5

test: lint
	$(PYTEST)

install: .venv/dev.installed

.venv/pyvenv.cfg:
	$(PYTHON) -m venv .venv

.venv/%.installed: pyproject.toml setup.py shufflenet_backbone/compat/mmcv_finder.py | .venv/pyvenv.cfg
	$(BIN)/pip install --prefer-binary -e ".[$*]"
	touch $@

# The older stack with compiled mmcv. The tests use it when it is there. Needs micromamba.
.venv-compiled-mmcv:
	micromamba create -q -y -p $(CURDIR)/$@ -c conda-forge 'mmcv=2.1.0=cpu*' pip torchvision
	$@/bin/pip install -q mmdet==3.3.0 mmsegmentation==1.2.2 'numpy<2' 'opencv-python<4.12' ftfy 'setuptools<81' \
		|| { rm -r $@; false; }
