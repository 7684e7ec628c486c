"""Which schemes a target can load, and which of those is nearest to one that it cannot. Loads without torch."""

from stella_cli.compiling.schemes import AUTO, usable_schemes
from stella_cli.config.target import Target
from stella_cli.runtime.errors import InputError

_TENSORRT_8_OPSET = 17


def loadable_schemes(target: Target) -> list[str]:
    """Best first. Every target loads fp32, and 4 bits need ONNX Runtime's own operator."""
    listed = [s for s in target.schemes if not s.startswith("int4") or uses_block_weights(target)]
    return list(dict.fromkeys([*listed, "fp32"]))


def uses_block_weights(target: Target) -> bool:
    return target.int8_format != "qdq" and target.loads("MatMulNBits", "com.microsoft")


def needs_float_weights(target: Target) -> bool:
    """TensorRT 8 refuses int8 constants: it takes float weights behind a Q/DQ pair, and narrows them as it builds."""
    return target.engine == "tensorrt" and target.max_opset <= _TENSORRT_8_OPSET


def require_scheme(scheme: str, target: Target, uses_llm: bool) -> None:
    schemes = loadable_schemes(target)
    if scheme not in schemes and not (scheme == AUTO and any(s.startswith("int") for s in schemes)):
        raise InputError(
            f"{target.name} cannot load {scheme} bundles.",
            f"Use one of the schemes that it can: {', '.join(schemes)}.",
        )
    if scheme.endswith("-llm") and not uses_llm:
        plain = scheme.removesuffix("-llm")
        raise InputError(f"This model has no LLM for {scheme} to quantize.", f"Use --scheme {plain}.")


def nearest_schemes(scheme: str, target: Target, uses_llm: bool) -> list[str]:
    """What to try in its place, in order: itself where it is of use there, then the target's own choices."""
    usable = [s for s in usable_schemes(target, uses_llm) if s in loadable_schemes(target)]
    same = [scheme] if scheme in (*usable, "fp32") else []
    return list(dict.fromkeys([*same, *usable, "fp32"]))
