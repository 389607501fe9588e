"""The cases that `test --model` makes of a GGUF file."""

import shutil
import subprocess
import sys

import pytest

from tests.helpers import ROOT

SCRIPTS = ROOT / "targets/llama.cpp"
SHAPE = "layers=1 width=288 heads=6 kv_heads=2 head_width=64 vocabulary=1000 experts=16 experts_used=2 expert_width=320"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "model.gguf"
    subprocess.run([sys.executable, SCRIPTS / "synthetic_model.py", path, "type=MXFP4", *SHAPE.split()], check=True)
    return path


def cases_of(*arguments):
    return subprocess.check_output([sys.executable, SCRIPTS / "model_cases.py", *arguments], text=True).split()


def test_a_gpu_gets_the_models_own_sizes(model):
    assert set(cases_of(model)) >= {
        "MUL_MAT(type_a=q4_0,type_b=f32,m=1000,k=288,n=1,bs=[1,1],nr=[1,1])",
        "MUL_MAT_ID(type_a=mxfp4,type_b=f32,n_mats=16,n_used=2,b=1,m=320,k=288,n=512)",
        "MUL_MAT_ID(type_a=mxfp4,type_b=f32,n_mats=16,n_used=2,b=0,m=288,k=320,n=4)",
        "FLASH_ATTN_EXT(hsk=64,hsv=64,nh=2,nr23=[3,1],kv=1024,nb=1,mask=1,type_K=f16)",
        "RMS_NORM(type=f32,ne=[288,4,1,1],eps=0.000001)",
    }


def test_the_emulator_gets_fewer_rows_that_end_in_the_same_part_of_a_tile(model):
    assert set(cases_of(model, "small")) >= {
        "MUL_MAT(type_a=q4_0,type_b=f32,m=232,k=288,n=1,bs=[1,1],nr=[1,1])",
        "MUL_MAT_ID(type_a=mxfp4,type_b=f32,n_mats=4,n_used=2,b=1,m=192,k=288,n=33)",
    }


def test_all_the_parts_of_a_split_model_are_needed(model, tmp_path):
    second = shutil.copy(model, tmp_path / "m-00002-of-00002.gguf")
    with pytest.raises(subprocess.CalledProcessError):
        cases_of(second)
    shutil.copy(model, tmp_path / "m-00001-of-00002.gguf")
    assert cases_of(second) == cases_of(model)
