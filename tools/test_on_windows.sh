#!/usr/bin/env bash
# Runs the tests in a Windows Python under Wine, on Linux. The arguments go to pytest.
# It needs wine, micromamba and pip. The first run installs 2 GB into $CKPTDOCTOR_WINDOWS.
set -euo pipefail
cd "$(dirname "$0")/.."
top=${CKPTDOCTOR_WINDOWS:-${XDG_CACHE_HOME:-$HOME/.cache}/ckptdoctor-windows}
packages=$top/python/Lib/site-packages

export WINEPREFIX=$top/wine WINEDEBUG=-all
# torch needs Microsoft's own C runtime, which comes with Python. No dialog may wait for a click.
export WINEDLLOVERRIDES='ucrtbase=n,b;mscoree=;mshtml=;winedbg.exe=d'
export KMP_AFFINITY=disabled # OpenMP would ask for NUMA calls that Wine 8 lacks

install() {
  python3 -m pip install --quiet --no-compile --no-warn-conflicts --target "$packages" \
    --platform win_amd64 --python-version 3.12 --only-binary :all: "$@"
}

if [[ ! -e $top/installed ]]; then
  rm -rf "$top/python" "$top/wine"
  CONDA_PKGS_DIRS=$top/downloads micromamba create --quiet --yes --prefix "$top/python" \
    --platform win-64 --channel conda-forge python=3.12
  rm -rf "$top/downloads"
  rm "$top/python/DLLs/_wmi.pyd" # without it, `platform` gets by without WMI
  # Wine 8 lacks this function too, and `shutil` gets by without it.
  echo 'import _winapi; vars(_winapi).pop("CopyFile2", None)' >"$packages/wine.pth"
  # The versions are held to ones that Wine 8 can load.
  install packaging pyyaml rich typer==0.20.0 colorama \
    pytest hypothesis==6.130.0 jsonschema==4.17.3 numpy==2.0.2 safetensors==0.4.3 msgpack \
    pyarrow==17.0.0 inflate64 backports.zstd filelock fsspec jinja2 networkx sympy==1.13.1
  install --no-deps torch==2.6.0
  wine winecfg -v win10 </dev/null
  touch "$top/installed"
fi

# As an editable install does, this lets child processes import the checkout from any folder.
winepath --windows "$PWD" >"$packages/ckptdoctor.pth"
[[ $# -gt 0 ]] || set -- --ignore tests/remote
# Wine gives Python no usable handle for a file that the shell has opened, so output is piped.
wine "$top/python/python.exe" -m pytest -p no:cacheprovider "$@" </dev/null 2>&1 | cat
