"""Inductor's own record of where each launch came from. It exists only while code is generated."""

import re
from collections import Counter

from stepscope.link.compiled.operators import cost_of, is_product


def record_provenance():
    """Turns the graph caches off. Returns a list that grows by an entry for each graph that Inductor compiles."""
    import torch._inductor.codegen.cpp
    import torch._inductor.codegen.triton
    from torch._inductor import debug, output_code

    torch._inductor.config.fx_graph_cache = torch._functorch.config.enable_autograd_cache = False
    graphs, launches = [], []

    def note_launch(schedule, name, is_extern=False):
        if is_extern:
            origins = [schedule.origin_node] if schedule.origin_node else schedule.origins
            name = schedule.get_name()
        else:
            origins = [origin for each in schedule if getattr(each, "node", None) for origin in each.node.origins]
        launches.append((name, sorted({origin.name for origin in origins})))

    def note_graph(self, function, lowering, module, *args, make=output_code.CompiledFxGraph.__init__, **keywords):
        graphs.append({"layers": {node.name: _layer_of(node) for node in module.graph.nodes}, "launches": launches[:]})
        launches.clear()
        make(self, function, lowering, module, *args, **keywords)

    for module in (debug, torch._inductor.codegen.cpp, torch._inductor.codegen.triton):
        module.set_kernel_post_grad_provenance_tracing = note_launch
    output_code.CompiledFxGraph.__init__ = note_graph
    return graphs


def true_shares(graphs, code):
    """For each launch of one of a window's codes, its layers' shares. Empty where the record names no layer."""
    graph = next(each for each in graphs if each["layers"].keys() >= {*code["names"]} - {""})
    nodes, waiting = dict(zip(code["names"], code["nodes"], strict=True)), list(graph["launches"])
    whole = {
        name for key, names in waiting if key.startswith("buf") for name in names if is_product(nodes[name].operator)
    }
    done = set()
    for launch in code["launches"]:
        result = f"buf{max(launch.buffers, default=0) - len(code['nodes'])}"
        found = next((each for each in waiting if each[0] in (launch.name, result)), None)
        costs = Counter()
        for name in waiting.pop(waiting.index(found))[1] if found else ():
            # Origins also reach into what an earlier launch has left in a buffer, and on to the product that is fed.
            if launch.is_generated and (name in whole or name.startswith("_scaled_dot")):
                continue
            if name in nodes and name not in done and graph["layers"][name] is not None:
                done.add(name)
                costs[graph["layers"][name]] += cost_of(nodes[name], code["nodes"])
        yield {layer: cost / costs.total() for layer, cost in costs.items() if cost}


def _layer_of(node):
    stack = node.meta.get("nn_module_stack") or node.meta.get("fwd_nn_module_stack")
    if not stack:
        return (
            ""
            if node.meta.get("stack_trace")
            and node.meta.get("partitioner_tag") != "is_backward"
            and "_default" not in node.name
            else None
        )
    return re.sub(r"^[LG](\[[^]]+\])+(\.__self__)?\.?", "", [*stack.values()][-1][0])
