import gzip
import json
import sys

import pytest
import torch
from torch import nn

import stepscope
from support.planted import BACKWARD_US, FORWARD_US, Slow, assert_training, loader, mlp, rows
from support.training import counts, learn, record, sgd, train


def names(report):
    return {(row["model"], row["name"]) for row in report.layers if row["name"] is not None}


def notes(out):
    (path,) = out.glob("*/*/*.gz")
    return {note["name"]: note for note in json.loads(gzip.decompress(path.read_bytes()))["stepscope"]["layers"]}


def test_a_reused_layer_and_an_in_place_relu(tmp_path):
    slow = Slow()
    model = nn.Sequential(nn.Linear(8, 8), slow, nn.ReLU(inplace=True), slow)
    assert_training(record(tmp_path, lambda _: train(model, loader(5))), 5, batches=2, layer="1")


def test_a_second_instance_is_numbered(tmp_path):
    first, second = mlp(), mlp()
    optimizer = sgd(first)
    report = record(tmp_path, lambda _: [learn(lambda x: second(first(x)), optimizer, x) for x in loader(5)])
    assert {("Sequential", "1"), ("Sequential#2", "1")} <= names(report)


def test_parts_that_the_loop_calls_are_named_from_their_model(tmp_path):
    net = nn.ModuleDict({"encoder": mlp(), "decoder": nn.Linear(8, 8)})
    optimizer = sgd(net)
    report = record(tmp_path, lambda _: [learn(lambda x: net.decoder(net.encoder(x)), optimizer, x) for x in loader(5)])
    assert {("ModuleDict", "encoder.1"), ("ModuleDict", "decoder")} <= names(report)


def test_a_layer_that_is_entered_by_forward(tmp_path):
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.slow = nn.Linear(8, 8), Slow()

        def forward(self, x):
            return self.slow.forward(self.first(x))

    tracer = sys.gettrace()
    assert_training(record(tmp_path, lambda _: train(Net(), loader(5)), skip=0), 5, layer="slow")
    assert sys.gettrace() is tracer


def test_a_layer_that_calls_its_base_class_is_one_call(tmp_path):
    class Wider(Slow):
        def forward(self, x):
            return super().forward(x)

    model = nn.Sequential(nn.Linear(8, 8), Wider())
    assert_training(record(tmp_path, lambda _: train(model, loader(5))), 5, layer="1")


def test_wrappers_add_nothing_to_a_name(tmp_path):
    model = nn.Sequential()
    model.block = nn.DataParallel(mlp(), device_ids=[]) if not torch.cuda.is_available() else mlp()
    assert_training(record(tmp_path, lambda _: train(model, loader(5))), 5, layer="block.1")


def test_names_that_kineto_would_spoil(tmp_path):
    model = nn.Sequential(nn.Linear(8, 8))
    model.add_module('é "slow"\\\t', Slow())
    assert_training(record(tmp_path, lambda _: train(model, loader(5))), 5, layer='é "slow"\\\t')


@pytest.mark.parametrize(("sparse", "expected"), [(False, (50, 8, 12)), (True, (None, None, None))])
def test_a_dense_embedding_counts_its_lookups(tmp_path, sparse, expected):
    model = nn.Sequential(nn.Embedding(50, 8, sparse=sparse), nn.Linear(8, 8))
    report = record(tmp_path, lambda _: train(model, [torch.ones(4, 3, dtype=torch.long)] * 5))
    assert tuple(map(notes(tmp_path)["0"].get, ("dense_rows", "dense_width", "lookups"))) == expected
    assert rows(report.layers, name="0")[0]["calls"] == 1


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = nn.Sequential(nn.Linear(8, 8), nn.GELU())

    def forward(self, x):
        return self.inner(x) + x


@pytest.mark.parametrize("way", ["stock", "own", "in place"])
def test_another_backends_region_is_one_unit_and_compiles_once(tmp_path, way):
    torch.compiler.reset()
    graphs = []
    options = {"backend": lambda graph, _: graphs.append(graph) or graph.forward, "fullgraph": True}
    model = nn.Sequential()
    model.head, model.core = mlp(), Block().inner if way == "stock" else Block()
    if way == "in place":
        model.core.compile(**options)
    else:
        model.core = torch.compile(model.core, **options)
    report = record(tmp_path, lambda _: train(model, loader(6)))
    assert len(graphs) == 1
    assert "not Inductor" in report.warnings[-1]
    assert [name for _, name in names(report) if name.startswith("core")] == ["core"]
    assert rows(report.layers, name="core")[0]["calls"] == 1
    assert notes(tmp_path)["core"]["compiled"]
    torch.compiler.reset()


@pytest.mark.skipif(torch.__version__ < "2.5", reason="Dynamo then enters no context manager of a program's own")
def test_a_span_breaks_no_graph(tmp_path):
    span = stepscope.span

    class Spanned(Block):
        @span("whole", phase="forward")
        def forward(self, x):
            with span("inner"):
                return self.inner(x)

    torch.compiler.reset()
    model = torch.compile(Spanned(), backend="eager", fullgraph=True)
    report = record(tmp_path, lambda _: train(model, loader(5)))
    torch.compiler.reset()
    assert (counts(report), names(report)) == ({"train": 5}, {("Spanned", ""), ("Spanned", "inner")})


def test_a_compiled_function_and_a_compiled_optimizer(tmp_path):
    def run(record):
        torch.compiler.reset()
        graphs = []
        model, slow = Block(), Slow()
        optimizer = sgd(model)
        options = {"backend": lambda graph, _: graphs.append(graph) or graph.forward}
        loss_of = torch.compile(lambda x: model(x).sum(), **options)
        update = torch.compile(lambda: optimizer.step(), **options)
        report = record(lambda _: [(slow.forward(loss_of(x)).backward(), update()) for x in loader(6)])
        torch.compiler.reset()
        return len(graphs), report

    graphs, report = run(lambda loop: record(tmp_path, loop))
    assert graphs == run(lambda loop: loop(None))[0]
    assert counts(report) == {"train": 6}
    for row in report.steps:
        assert row["forward_us"] > 0
        assert row["other_us"] >= FORWARD_US
        assert row["backward_us"] >= BACKWARD_US
        assert row["optimizer_us"] > 0
