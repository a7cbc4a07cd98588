"""Lowering turns a graph into a program."""

from ..graph.graph import Argmax, Graph, Input, Node, Output
from ..graph.quantising import Quantisation, Statistics
from .boundary_steps import labels_phase, output_phase, prepare_input
from .chains import Chain, find_chains
from .layout import lay_out
from .memory import Memory, check_addressable
from .packing import Packer
from .processor import Processor
from .program import FIRST_OUTPUT, FLOAT_BYTES, Constants, Phase, Program, Step
from .steps import Band, prepare_node

WORK_PER_THREAD = 20_000_000  # multiply-adds; waking a thread for less costs more than it saves


def lower(
    graph: Graph,
    processor: Processor,
    statistics: Statistics | None = None,
    threads: int = 1,
    channels_last: bool = False,
    constants: Constants | None = None,
) -> Program:
    """Return the program that computes ``graph`` for one image.

    Args:
        graph: The traced network.
        processor: The instruction set to choose layouts and tiles for.
        statistics: Each channel's range, from calibration. With them the program is INT8, and otherwise FP32.
        threads: The number of threads that share the image's rows.
        channels_last: Whether the image is stored pixel by pixel, and not channel by channel.
        constants: A block to add the weights to. Programs that share one keep a single copy of equal arrays.
    """
    for view in [graph.input.source, *(output.view for output in graph.outputs)]:
        check_addressable(FLOAT_BYTES * len(view.channels) * view.pixels)
    layout, statistics = lay_out(graph, statistics, processor.lanes)
    graph = layout.graph
    program = Program(threads, Constants() if constants is None else constants)
    memory = Memory(layout, Quantisation(graph, statistics), processor.integer_bytes, threads)
    packer = Packer(memory, program.constants, processor)
    chains = find_chains(graph, memory.row_bytes, threads)
    chain_index = _chain_indices(graph, chains)

    last_read_in: list[set[Node]] = [set() for _ in chains]
    for node, readers in graph.readers.items():
        last_chain = max((chain_index[reader] for reader in readers), default=0)
        last_read_in[last_chain].add(node)

    for index, chain in enumerate(chains):
        numbered_outputs = enumerate(graph.outputs, FIRST_OUTPUT)
        outputs = {block: output for block, output in numbered_outputs if chain_index[output] == index}
        last_node = chain.nodes[-1]
        if isinstance(last_node, Argmax):
            program.phases += [labels_phase(packer, last_node, block, threads) for block in outputs]
        else:
            still_to_copy = {node for output in outputs.values() for node in graph.producers(output.view)}
            memory.allocate(chain, finished=last_read_in[index] - still_to_copy)
            program.phases.append(_chain_phase(packer, chain, channels_last))
            program.phases += [output_phase(packer, output, block, threads) for block, output in outputs.items()]
        memory.release(last_read_in[index])
    program.arena_bytes = memory.arena_bytes
    return program


def _chain_indices(graph: Graph, chains: list[Chain]) -> dict[Node | Output, int]:
    """Return the index of each node's chain, and of the chain after which each output is copied out.

    An output is copied as soon as it is whole, while it is still in cache.
    """
    indices: dict[Node | Output, int] = {}
    for index, chain in enumerate(chains):
        for node in chain.nodes:
            indices[node] = index
    for output in graph.outputs:
        indices[output] = max(indices[node] for node in graph.producers(output.view))
    return indices


def _chain_phase(packer: Packer, chain: Chain, channels_last: bool) -> Phase:
    step_makers = []
    for node in chain.nodes:
        if isinstance(node, Input):
            step_makers.append(prepare_input(packer, node, channels_last))
        else:
            step_makers.append(prepare_node(packer, node, chain.band_height(node)))

    phase = []
    for thread, bands in enumerate(chain.bands):
        steps: list[Step] = []
        for band in bands:
            source_offset = 0  # the first node reads a whole map
            for node, make_steps, rows in zip(chain.nodes, step_makers, band, strict=True):
                result_offset = packer.memory.band_offset(node, thread, rows.start)
                steps += make_steps(Band(rows, source_offset, result_offset))
                source_offset = result_offset
        phase.append(steps)
    return phase
