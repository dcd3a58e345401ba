"""Makes TIRx's passes treat a function of scalars as device code, by calling it from a kernel."""

from __future__ import annotations

from typing import Any

from tirx_triton import ir
from tirx_triton.frontend.distributions import is_standalone, module_in, package_of
from tirx_triton.frontend.templates import as_module

CALLER = "tirx_triton_caller"
# By `is_standalone`: the class of functions, the keyword for the type of a call, and the caller.
_SPELLINGS = {
    True: (
        "Function",
        "ty",
        """
@T.function
def {name}(out: T.Tensor((1,), "{result}"), {params}):
    T.device_entry(launch=T.cuda.LaunchConfig(grid=1, block=1024))
    out[0] = call({args})
""",
    ),
    False: (
        "PrimFunc",
        "ret_ty",
        """
@T.prim_func
def {name}(out: T.Buffer((1,), "{result}"), {params}):
    T.device_entry()
    T.cta_id([1])
    T.thread_id([1024])
    out[0] = call({args})
""",
    ),
}


def called_from_a_kernel(source: Any, function: ir.Function) -> Any:
    """The module of `source`, in which only CALLER is public. Its kernel calls `function`."""
    package = package_of(source)
    function_class, type_keyword, template = _SPELLINGS[is_standalone(package)]
    module = as_module(source, getattr(package.tirx, function_class), package.IRModule)
    private = {
        var: item.without_attr("global_symbol") if "global_symbol" in item.attrs else item
        for var, item in module.functions.items()
    }
    module = package.IRModule(private, attrs=module.attrs, global_infos=module.global_infos)
    callee = module.get_global_var(function.name)

    def call(*args: Any) -> Any:
        return package.ir.Call(callee, args, **{type_keyword: module[callee].ret_type})

    args = [f"argument{index}" for index in range(len(function.params))]
    params = (f"{arg}: T.{param.type}" for arg, param in zip(args, function.params, strict=True))
    text = template.format(
        name=CALLER, result=function.return_type, params=", ".join(params), args=", ".join(args)
    )
    script = module_in(package, "script")
    module[CALLER] = script.from_source(text, {"T": script.tirx, "call": call})
    return module
