"""From a graph to a program."""

from ..graph.graph import Argmax, Graph, Input, Node, Output
from ..graph.quantising import Quantisation, Statistics
from .boundary_steps import emit_labels, emit_output, ingest
from .chains import Chain, find_chains
from .layout import lay_out
from .memory import Memory, check_addressable
from .processor import Processor
from .program import FIRST_OUTPUT, Constants, Program, Step
from .steps import Band, StepMaker

WORK_PER_THREAD = 20_000_000  # multiply-adds; waking a thread for less costs more than it saves


def lower(
    graph: Graph,
    processor: Processor,
    statistics: Statistics | None = None,
    threads: int = 1,
    channels_last: bool = False,
    constants: Constants | None = None,
) -> Program:
    """With ``statistics``, the program is INT8. ``channels_last`` is the layout of its input.

    Programs that are given one ``constants`` keep a single copy of what they have in common.
    """
    for view in [graph.input.source, *(output.view for output in graph.outputs)]:
        check_addressable(4 * len(view.channels) * view.size[0] * view.size[1])
    layout, statistics = lay_out(graph, statistics, processor.lanes)
    graph, program = layout.graph, Program(threads, constants or Constants())
    memory = Memory(layout, Quantisation(graph, statistics), processor.integer_bytes, threads)
    maker = StepMaker(memory, program.constants, processor)
    chains = find_chains(graph, memory.row_bytes, threads)

    # Results are copied out as soon as they are whole, while they are still in cache.
    turn: dict[Node | Output, int] = {node: index for index, chain in enumerate(chains) for node in chain.nodes}
    turn |= {output: max(turn[node] for node in graph.producers(output.view)) for output in graph.outputs}
    finished_by: list[set[Node]] = [set() for _ in chains]
    for node, readers in graph.readers.items():
        finished_by[max((turn[reader] for reader in readers), default=0)].add(node)

    for index, (chain, finished) in enumerate(zip(chains, finished_by, strict=True)):
        last = chain.nodes[-1]
        outputs = {block: out for block, out in enumerate(graph.outputs, FIRST_OUTPUT) if turn[out] == index}
        if isinstance(last, Argmax):
            program.phases += [emit_labels(maker, last, block, threads) for block in outputs]
        else:
            memory.allocate(chain, finished - {node for out in outputs.values() for node in graph.producers(out.view)})
            program.phases.append(_chain_steps(maker, chain, channels_last))
            program.phases += [emit_output(maker, out, block, threads) for block, out in outputs.items()]
        memory.release(finished)
    program.arena_bytes = memory.arena_bytes
    return program


def _chain_steps(maker: StepMaker, chain: Chain, channels_last: bool) -> list[list[Step]]:
    emitters = [
        ingest(maker, node, channels_last) if isinstance(node, Input) else maker.emitter(node, chain.tallest(node))
        for node in chain.nodes
    ]
    by_thread: list[list[Step]] = [[] for _ in chain.bands]
    for thread, bands in enumerate(chain.bands):
        for band in bands:
            source_shift = 0
            for node, emit, rows in zip(chain.nodes, emitters, band, strict=True):
                result_shift = maker.memory.shift(node, thread, rows.start)
                by_thread[thread] += emit(Band(rows, source_shift, result_shift))
                source_shift = result_shift
    return by_thread
