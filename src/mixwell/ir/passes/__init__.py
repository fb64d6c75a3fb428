"""The rewrites of statements that do not depend on the machine. `codegen.lowering` runs them."""

from mixwell.ir.passes.schedule import schedule

__all__ = ["schedule"]
