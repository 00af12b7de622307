"""A model as ONNX graphs: one predicts pairs, and one gives a user's list."""

import hashlib
import math
import warnings
from pathlib import Path

import onnx
import torch
from onnxscript import optimizer
from torch import Tensor, nn
from torch.nn.functional import pad

from starcast.errors import StarcastError
from starcast.inference.folding import Folding
from starcast.inference.ranking import LEAST_EXPOSURE
from starcast.inference.trained import Trained
from starcast.messages import silenced
from starcast.models.contracts import Anticipates
from starcast.models.model import Batch, RatingModel, with_rows
from starcast.models.sequence import Sequence

OPSET = 20
LARGEST = 1 << 30  # bytes of tensors in one file
SHARED = 1 << 10  # bytes from which the branches share a tensor
# What surrounds the two branches, which torch.export cannot choose between.
_FRAME = """
<ir_version: 10, opset_import: ["": {opset}]>
recommend (int64 user, int64[history] item, float[history] rating,
           {time}int64[others] exclude, int64 n)
    => (int64[listed] items, float[listed] prediction, float[listed] p_high)
    <int64[1] one = {{1}}, int64 zero = {{0}}, int64 unknown = {{{unknown}}}, float out = {{-1}}>
{{
    known = Less(item, unknown)
    own_user = Reshape(user, one)
    own_item = Compress(item, known)
    own_rating = Compress(rating, known)
    {own_time}
    length = Size(own_item)
    any = Greater(length, zero)
    unrated = Gather(unrated_users, user)
    new = And(any, unrated)
    values, predictions, chances = Branch(new)
    last = Reshape(unknown, one)
    barred = Concat<axis = 0>(own_item, exclude, last)
    shape = Shape(barred)
    outs = Expand(out, shape)
    open = ScatterElements(values, barred, outs)
    allowed = Greater(open, out)
    counted = Cast<to = 7>(allowed)
    left = ReduceSum(counted)
    most = Min(left, n)
    best, items = TopK(open, most)
    prediction = Gather(predictions, items)
    p_high = Gather(chances, items)
}}
"""


class _Pairs(nn.Module):
    def __init__(self, model: RatingModel) -> None:
        super().__init__()
        self.model = model

    def forward(
        self, user: Tensor, item: Tensor, context: Tensor | None = None
    ) -> tuple[Tensor, ...]:
        score, head = self.model(Batch(user, item, user, None, context)), self.model.head
        if not head.scale.levels:
            return (head.predict(score, user),)
        # Differences, because runtimes lack the accurate tails that `probabilities` relies on.
        above = pad(pad(head.exceedance(score, user), (1, 0), value=1), (0, 1))
        return head.predict(score, user), above[:, :-1] - above[:, 1:]


class _Items(nn.Module):
    """Every item's value, prediction and chance of a high rating, for a user with a history."""

    def __init__(self, trained: Trained, folding: Folding | None) -> None:
        super().__init__()
        self.trained, self.folding = trained, folding

    def forward(
        self, user: Tensor, item: Tensor, rating: Tensor, time: Tensor | None = None
    ) -> tuple[Tensor, ...]:
        model, exposure = self.trained.timeless, self.trained.exposure
        count, everything = (
            torch.ones_like(rating).sum()[None],
            torch.arange(len(exposure.evidence)),
        )
        watched = exposure.factors_of(exposure.evidence[item].sum(0, True), count)
        if self.trained.folds_in:  # one row then stands for the user in every pair
            model, user = with_rows("user", model, user), torch.zeros(1, dtype=torch.int64)
        users = user if self.trained.folds_in else user.expand_as(everything)
        if self.folding:
            batch = Batch(torch.zeros_like(item), item, rating, None)
            self.folding.fit_newcomer(model, batch, watched, count)
        if isinstance(model.scorer, Sequence) and time is not None:
            model.scorer = model.scorer.reading(item, rating, time)
        key = watched @ exposure.item_factors.T
        key = model.scorer.exposure(user, key) if isinstance(model.scorer, Anticipates) else key
        score = model(Batch(users, everything, everything, None))
        liking = model.head.liking(score, users)
        return key[0].clamp(min=LEAST_EXPOSURE) * liking, model.head.predict(score, users), liking


def _traced(
    module: nn.Module, inputs: dict[str, Tensor], outputs: list[str], rows: str
) -> torch.onnx.ONNXProgram:
    """Inputs of more than one row may have any number of them."""
    length = torch.export.Dim(rows)
    with silenced("torch.onnx", "onnxscript", "onnx_ir"), warnings.catch_warnings(action="ignore"):
        try:
            program = torch.onnx.export(
                module.eval(),
                tuple(inputs.values()),
                input_names=[*inputs],
                output_names=outputs,
                dynamic_shapes=[{0: length} if len(own) > 1 else None for own in inputs.values()],
                opset_version=OPSET,
                optimize=False,  # the runtime does the rest in a hundredth of the time
                verbose=False,
            )
        except torch.onnx.OnnxExporterError as error:
            cause = str(error.__cause__ or error).strip().splitlines()[0]
            raise StarcastError(f"torch.onnx cannot export this model: {cause}") from error
    assert program is not None
    optimizer.fold_constants(program.model)
    optimizer.remove_unused_nodes(program.model)
    for node in program.model.graph:
        node.metadata_props.clear()  # stack traces, with the paths of this installation
    return program


def write_pairs(model: RatingModel, file: Path) -> None:
    inputs = {name: torch.zeros(3, dtype=torch.int64) for name in ("user", "item")}
    if model.context:
        inputs["context"] = model.context.usual.repeat(3, 1)
    outputs = ["prediction", "probabilities"][: 1 + bool(model.head.scale.levels)]
    _traced(_Pairs(model), inputs, outputs, "batch").save(file)


def _branch(
    module: _Items, inputs: dict[str, Tensor], name: str, frame: onnx.GraphProto
) -> onnx.GraphProto:
    """It takes its inputs from the `frame`, and leaves its large tensors there."""
    graph = _traced(module, inputs, ["value", "predicted", "liking"], "history").model_proto.graph
    onnx.compose.add_prefix_graph(graph, f"{name}.", rename_inputs=False, inplace=True)
    held, names = {own.name for own in frame.initializer}, {}
    for tensor in [own for own in graph.initializer if math.prod(own.dims) * 4 >= SHARED]:
        content = str((tensor.dims, tensor.data_type)).encode() + tensor.raw_data
        names[tensor.name] = tensor.name = hashlib.sha1(content).hexdigest()
        if tensor.name not in held:
            held.add(tensor.name)
            frame.initializer.append(tensor)
        graph.initializer.remove(tensor)
    for output in graph.output:  # which may be a constant, and so have moved to the frame
        graph.node.append(onnx.helper.make_node("Identity", [output.name], [f"{output.name}.out"]))
        output.name += ".out"
    for node in graph.node:
        node.input[:] = [names.get(own, own) for own in node.input]
    del graph.input[:], graph.value_info[:]
    return graph


def write_lists(trained: Trained, file: Path) -> None:
    """`trained` is without histories, which are the graph's inputs."""
    scale, timed = trained.model.head.scale, isinstance(trained.model.scorer, Sequence)
    text = _FRAME.format(
        opset=OPSET,
        unknown=len(trained.catalogue.items),
        time="double[history] time, " * timed,
        own_time="own_time = Compress(time, known)" * timed,
    )
    frame = (whole := onnx.parser.parse_model(text)).graph
    unrated = trained.catalogue.row_counts[0] == 0
    frame.initializer.append(onnx.numpy_helper.from_array(unrated, "unrated_users"))

    inputs = {"own_user": torch.zeros(1).long(), "own_item": torch.zeros(5).long()}
    inputs["own_rating"] = torch.full((5,), float(scale.low))
    inputs |= {"own_time": torch.zeros(5).double()} if timed else {}
    _ = trained.timeless  # made now, so that it is not traced
    known = new = _branch(_Items(trained, None), inputs, "known", frame)
    if trained.folds_in and scale.rated:
        new = _branch(_Items(trained, Folding(trained, False)), inputs, "new", frame)
    [choice] = (node for node in frame.node if node.op_type == "Branch")
    choice.CopyFrom(
        onnx.helper.make_node("If", choice.input, choice.output, then_branch=new, else_branch=known)
    )
    large = sum(len(own.raw_data) for own in frame.initializer) > LARGEST
    onnx.save(whole, file, save_as_external_data=large, location=f"{file.name}.data")
