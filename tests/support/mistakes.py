"""Trainings with one mistake each, made large. A line at fault ends in `# here`."""

import os
import runpy
import sys
import time

import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset, TensorDataset

import stepscope
from support.training import learn, sgd

X = torch.rand(256, 256, generator=torch.Generator().manual_seed(0))


def recorded(out, program):
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with stepscope.profile(out, skip=3, steps=3, auto_trace=False):
            program()
    finally:
        torch.set_num_threads(threads)
    return out


def wide(layers=4):
    return nn.Sequential(*(nn.Linear(256, 256) for _ in range(layers)))


def unfrozen_backbone():
    backbone, head = wide(), nn.Linear(256, 1)
    optimizer = torch.optim.SGD(head.parameters(), 0.01)  # here
    for _ in range(12):
        learn(lambda x: head(backbone(x)), optimizer, X)


def fakes_not_detached():
    generator, critic = wide(), nn.Linear(256, 1)
    optimizers = sgd(generator), sgd(critic)
    for _ in range(12):
        fakes = generator(X)  # here
        critic(fakes).mean().backward()
        optimizers[1].step()
        generator.zero_grad()


def same_call_each_step():
    text, model = wide(16).requires_grad_(False), nn.Linear(256, 1)
    optimizer = sgd(model)
    for step in range(40):
        learn(model, optimizer, step * text(X))  # here


def same_line_each_step():
    model, matrix = nn.Linear(256, 1), torch.ones(700, 700)
    optimizer = sgd(model)
    for step in range(40):
        square = matrix @ matrix  # here
        learn(model, optimizer, X * step / square[0, 0])


def frozen_layers_each_epoch():
    encoder, model, batches = (
        wide(8).requires_grad_(False),
        nn.Linear(256, 1),
        DataLoader(torch.rand(512, 256), 128, True),
    )
    optimizer = sgd(model)
    for _ in range(5):
        for x in batches:
            learn(model, optimizer, encoder(x))  # here


def indexing():
    class Rows(nn.Linear):
        def forward(self, x):
            return torch.stack([self.weight[row] for row in range(32)]) * x  # here

    model = Rows(1000, 1000)
    optimizer = sgd(model)
    for _ in range(10):
        learn(model, optimizer, 1)


def padding():
    def collate(rows):
        return nn.functional.pad(torch.stack(rows), (0, 240))  # here

    model = nn.Sequential(nn.Embedding(99, 256), wide(2))
    optimizer = sgd(model)
    for tokens in DataLoader(torch.randint(1, 99, (40, 16)), 4, collate_fn=collate):
        learn(model, optimizer, tokens)


def dear_item():
    class Texts(Dataset):
        def __len__(self):
            return 64

        def __getitem__(self, index):
            sum(range(200_000))  # here
            return X[index]

    model, batches = nn.Linear(256, 1), DataLoader(Texts(), 8, shuffle=True)
    optimizer = sgd(model)
    for _ in range(4):
        for x in batches:
            learn(model, optimizer, x)


def item_by_item():
    model = nn.Linear(1, 1)
    batches = DataLoader(TensorDataset(torch.rand(8000, 1)), 500)  # here
    optimizer = sgd(model)
    for (x,) in batches:
        learn(model, optimizer, x)


def slow_start(_):
    time.sleep(0.1)


def restarted_workers():
    model = nn.Linear(256, 1)
    batches = DataLoader(X, 128, num_workers=1, worker_init_fn=slow_start)  # here
    optimizer = sgd(model)
    for _ in range(8):
        for x in batches:
            learn(model, optimizer, x)


def new_iterators():
    model, batches = nn.Linear(1, 1), DataLoader(torch.rand(500_000, 1), 4, shuffle=True)
    optimizer = sgd(model)
    for _ in range(30):
        x = next(iter(batches))  # here
        learn(model, optimizer, x)


def growing():
    model = nn.Linear(256, 1)
    optimizer = sgd(model)
    for step in range(64):
        learn(model, optimizer, X)
        time.sleep(0.01)
        time.sleep(step / 1000)  # here


def accuracy_each_step():
    model = wide()
    optimizer, everything = sgd(model), X.repeat(8, 1)
    for _ in range(30):
        learn(model, optimizer, X[:8])
        with torch.no_grad():
            model(everything).argmax(1)  # here


def anomalies():
    model = nn.Sequential(*(nn.Linear(8, 8) for _ in range(30)))
    optimizer = sgd(model)
    with torch.autograd.set_detect_anomaly(True):  # here
        for _ in range(10):
            learn(model, optimizer, X[:4, :8])


def epochs(between):
    model = nn.Linear(256, 1)
    optimizer = sgd(model)
    for _ in range(4):
        for x in DataLoader(X, 64):
            learn(model, optimizer, x)
        between(model)


def scan_at_startup():
    time.sleep(1)  # here
    epochs(lambda _: None)


def chore_between_epochs():
    epochs(lambda _: time.sleep(0.3))  # here


def upload_at_the_end():
    epochs(lambda _: None)
    time.sleep(1)  # here


def checkpoints():
    class SlowDisk:
        def write(self, content):
            return len(content)

        def flush(self):
            time.sleep(0.3)  # here

    epochs(lambda model: torch.save(model.state_dict(), SlowDisk()))


def evaluation():
    model, batches = wide(), DataLoader(X.repeat(20, 1), 256)
    optimizer = sgd(model)

    def evaluate():
        with torch.no_grad():
            for x in batches:
                model(x)

    for _ in range(6):
        for x in DataLoader(X.repeat(2, 1), 256):
            learn(model.train(), optimizer, x)
        model.eval()
        evaluate()  # here


# The rule, words of its advice, and words of what its evidence marks on the page.
CAUSES = {
    unfrozen_backbone: ("unused-gradients", "freeze them", "Linear"),
    fakes_not_detached: ("unused-gradients", "detach()", "Linear"),
    same_call_each_step: ("repeated-work", "before the loop", "text(X)"),
    same_line_each_step: ("repeated-work", "before the loop", "matrix @ matrix"),
    frozen_layers_each_epoch: ("repeated-work", "over the data once", "Linear"),
    indexing: ("indexing-in-a-loop", "unbind", "SelectBackward0"),
    padding: ("padding", "its longest sequence", "functional.pad"),
    dear_item: ("input-bound", "once for each sample", "sum(range("),
    item_by_item: ("input-bound", "one slice", "steady"),
    restarted_workers: ("input-bound", "persistent_workers", "steady"),
    new_iterators: ("input-bound", "iterator once", "steady"),
    growing: ("step-growth", "Append", "steady"),
    accuracy_each_step: ("dear-line", "less often", "argmax(1)"),
    anomalies: ("debug-mode", "Remove", "aten::isnan"),
    scan_at_startup: ("slow-startup", "once", "time.sleep(1)"),
    chore_between_epochs: ("between-steps", "less often", "time.sleep(0.3)"),
    upload_at_the_end: ("slow-shutdown", "cheaper", "time.sleep(1)"),
    checkpoints: ("checkpoint-stall", "Save less often", "time.sleep(0.3)"),
    evaluation: ("frequent-evaluation", "Evaluate less often", "eval steps"),
}


def record_script(out, script, *arguments):
    """For a process of its own, since a script changes torch's settings."""
    os.chdir(out)
    sys.argv = [str(script), *map(str, arguments)]
    recorded(out, lambda: runpy.run_path(str(script), run_name="__main__"))
