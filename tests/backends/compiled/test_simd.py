import re

import llvmlite.binding as llvm
import numpy as np
import pytest
from numba import njit

from evenfed.backends.compiled.passes import forward
from evenfed.backends.compiled.simd import LANES, exp, load, store
from evenfed.jit import routine

PROCESSORS = {
    "AVX2": ("x86_64-unknown-linux-gnu", "haswell", r"vfmadd\d+ps.*ymm"),
    "AVX-512": ("x86_64-unknown-linux-gnu", "skylake-avx512", r"vfmadd\d+ps.*zmm"),
    "NEON": ("aarch64-unknown-linux-gnu", "neoverse-n1", r"fmla\s+v\d+\.4s"),
}


def test_the_vector_exponential_is_as_exact_as_float32():
    @njit
    def exponentials(rows):
        for row in range(len(rows)):
            store(rows, row, 0, exp(load(rows, row, 0)))
        return rows

    x = np.linspace(-44, 20, 1000 * LANES, dtype=np.float32).reshape(-1, LANES)
    np.testing.assert_allclose(exponentials(x.copy()), np.exp(x.astype(np.float64)), rtol=5e-7)
    assert not exponentials(np.full((1, LANES), -1e30, np.float32)).any()


@pytest.mark.parametrize("name", PROCESSORS)
def test_the_inner_loops_are_vector_instructions(name):
    triple, processor, fused_multiply = PROCESSORS[name]
    matrix = "float32[:, ::1]"
    product = routine(forward.py_func)  # a copy, since a cached one keeps no code to look at
    product.compile(f"void({matrix}, {matrix}, int32[:, ::1], int64[::1], {matrix})")
    code = product.inspect_llvm(product.signatures[0])
    if re.search(r"@llvm\.(x86|aarch64)", code):
        pytest.skip("the code has this processor's own operations, and cannot be written for another")
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    try:
        machine = llvm.Target.from_triple(triple).create_target_machine(processor, codemodel="small")
    except RuntimeError:
        pytest.skip(f"this build of LLVM cannot write {name}")
    module = llvm.parse_assembly(code)
    module.triple, module.data_layout = triple, str(machine.target_data)
    assembly = machine.emit_assembly(module)
    assert len(re.findall(fused_multiply, assembly)) >= 9  # one for each row of each tile, at least
    assert not re.search(r"vfmadd\d+ss|fmadd\s+s\d", assembly)
