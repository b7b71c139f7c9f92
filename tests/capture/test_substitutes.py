"""What torch.export cannot capture by itself, run at other sizes and values than the example's."""

import math
import zlib

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.attention.flex_attention import AuxRequest, create_block_mask, flex_attention
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

import dispatch
from tests.helpers import difference, export_right, load, op_types, refusal
from tests.overloads.cases.models import Recurrent

pytestmark = pytest.mark.filterwarnings("ignore:.*(flex_attention|[Ss]parse|oneDNN).*")


def test_experts_are_chosen_at_run_time():
    def experts(x, weights, ends):
        return F.grouped_mm(x, weights.mT, offs=ends)

    def routed(*ends):
        return torch.randn(ends[-1], 8), torch.randn(len(ends), 4, 8), torch.tensor(ends).int()

    fixed = export_right(experts, *routed(2, 3, 6), dynamic_shapes=({0: "tokens"}, None, None))
    free = export_right(experts, *routed(2, 3, 6), dynamic_shapes=({0: "n"}, {0: "e"}, {0: "e"}))
    assert op_types(fixed).count("MatMul") == 3
    for args in [routed(0, 0, 1), routed(9, 9, 9), routed(0, 0, 0)]:
        assert difference(fixed, experts, args) is None
    assert difference(free, experts, routed(1, 1, 4, 5, 11)) is None


@pytest.mark.parametrize("kind", [nn.RNN, nn.GRU, nn.LSTM])
def test_a_static_export_does_not_fix_the_length_of_a_later_one(kind):
    model = Recurrent(kind(3, 4, batch_first=True))
    torch.export.export(model, (torch.randn(2, 5, 3),))
    program = export_right(model, torch.randn(2, 5, 3), dynamic_shapes=({0: "batch", 1: "time"},))
    for batch, time in [(3, 9), (1, 1)]:
        assert difference(program, model, (torch.randn(batch, time, 3),)) is None


@pytest.mark.parametrize("keeps_length", [False, True])
def test_packed_sequences_have_any_batch_and_lengths(keeps_length):
    class Tagger(Recurrent):
        def forward(self, x, lengths):
            packed, states = self.layer(pack_padded_sequence(x, lengths, True, False))
            total = x.shape[1] if keeps_length else None
            return pad_packed_sequence(packed, True, total_length=total), states

    model, shapes = Tagger(nn.LSTM(3, 4, bidirectional=True)), ({0: "n", 1: "time"}, {0: "n"})
    program = export_right(model, torch.randn(2, 5, 3), torch.tensor([5, 3]), dynamic_shapes=shapes)
    for lengths in [[2, 6, 1, 6], [1], [8, 8]]:
        args = torch.randn(len(lengths), 8, 3), torch.tensor(lengths)
        assert difference(program, model, args) is None
    assert "check_forward_args" not in vars(model.layer)


def test_lengths_may_pass_through_a_list():
    def pack(x, lengths):
        return pack_padded_sequence(x, lengths.tolist()).data

    program = export_right(pack, torch.randn(5, 2), torch.tensor([5, 3]))
    assert difference(program, pack, (torch.randn(5, 2), torch.tensor([2, 2]))) is None


def test_one_hot_counts_its_classes_at_run_time(capsys):
    program = export_right(F.one_hot, torch.tensor([[0, 2], [1, 1]]))
    assert "def forward" not in capsys.readouterr().err
    for indices in [[[0, 0], [0, 0]], [[9, 0], [3, 3]]]:
        assert difference(program, F.one_hot, (torch.tensor(indices),)) is None


def test_flex_attention_with_score_and_mask_functions():
    def attend(q, k, slopes, documents):
        def is_seen(batch, head, row, column):
            return (row > column) & (documents[row] == documents[column])

        def biased(score, batch, head, row, column):
            return score.tanh() + slopes[head] * (column - row)

        mask = create_block_mask(is_seen, None, None, q.shape[2], k.shape[2], device="cpu")
        options = {"enable_gqa": True, "return_aux": AuxRequest(lse=True)}
        result, extra = flex_attention(q, k, k, biased, mask, **options)
        return result, extra.lse

    def inputs(batch, length):
        q, k = torch.randn(batch, 4, length, 8), torch.randn(batch, 2, length, 8)
        return q, k, torch.rand(4), torch.arange(length) // 3

    axes = {0: "batch", 2: "length"}
    program = export_right(attend, *inputs(3, 6), dynamic_shapes=(axes, axes, None, {0: "length"}))
    assert difference(program, attend, inputs(1, 131)) is None


def test_flex_attention_in_a_layer_with_weights():
    class Layer(nn.Linear):
        def forward(self, x):
            return flex_attention(super().forward(x), x, x)

    assert "Softmax" in op_types(export_right(Layer(8, 8).eval(), torch.randn(1, 2, 3, 8)))


def test_vmap_is_traced_through():
    export_right(torch.vmap(lambda row: row.clone().add_(1).dot(row)), torch.randn(3, 4))


def test_a_sparse_matrix_is_built_from_inputs():
    def products(at, values, x):
        matrix = torch.sparse_coo_tensor(at, values, (4, x.shape[0]))
        return matrix @ x, torch.sparse.mm(matrix, x), x.T @ matrix.t(), torch.mv(matrix, x[:, 0])

    def inputs(count, columns):
        at = torch.stack([torch.randint(4, (count,)), torch.randint(columns, (count,))])
        return at, torch.randn(count), torch.randn(columns, 2)

    shapes = ({1: "entries"}, {0: "entries"}, {0: "columns"})
    program = export_right(products, *inputs(5, 3), dynamic_shapes=shapes)
    for args in [inputs(40, 6), inputs(0, 2)]:
        assert difference(program, products, args) is None


def test_compressed_rows_may_be_empty():
    def product(starts, columns, values, x):
        return torch.sparse_csr_tensor(starts, columns, values, (4, 3)) @ x

    rest = torch.tensor([0, 1, 2]), torch.randn(3), torch.randn(3, 2)
    program = export_right(product, torch.tensor([0, 1, 2, 3, 3]), *rest)
    assert difference(program, product, (torch.tensor([0, 0, 2, 2, 3]), *rest)) is None


@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr])
@pytest.mark.parametrize("holder", [nn.Buffer, nn.Parameter, lambda matrix: matrix])
def test_a_sparse_weight_is_stored_as_its_entries(layout, holder):
    class Graph(nn.Module):
        def __init__(self):
            super().__init__()
            self.edges = holder(torch.eye(50).roll(1, 0).mul(3).to_sparse(layout=layout))

        def forward(self, x):
            return torch.sparse.mm(self.edges, x)

    model = Graph().eval()
    program = export_right(model, torch.randn(50, 2), verify=True)
    assert max(item.const_value.size for item in program.model.graph.initializers.values()) <= 100
    assert model.edges.layout is layout


def test_a_sparse_constant_and_a_matrix_without_a_size():
    edges = torch.eye(3).roll(1, 0).to_sparse()

    def products(at, values, x):
        return torch.sparse_coo_tensor(at, values) @ F.linear(edges.t() @ x, edges)

    rest = torch.randn(2), torch.randn(3, 3)
    program = export_right(products, torch.tensor([[0, 1], [2, 0]]), *rest)
    assert difference(program, products, (torch.tensor([[5, 1], [0, 2]]), *rest)) is None


def test_an_automatic_size_of_one_may_be_broadcast():
    def add(x, y):
        return x + y

    shapes = [dict.fromkeys([0, 1], torch.export.Dim.AUTO)] * 2
    program = export_right(add, torch.randn(2, 3), torch.randn(2, 1), dynamic_shapes=shapes)
    assert difference(program, add, (torch.randn(4, 5), torch.randn(4, 1))) is None


def branches(x):
    return x if x.sum() > 0 else x[None]


def repeats(x):
    return [x] * int(x.sum().long())


def leaves_torch(x):
    return x * zlib.crc32(x.numpy())


def counts(x):
    return math.factorial(len(x)) * x


def fixes_size(x):
    return x + torch.ones(3)


@pytest.mark.parametrize(
    ("function", "shapes", "line", "way"),
    [
        (branches, None, "x.sum() > 0", "dtype and rank"),
        (repeats, None, "[x] * int", "keep it in a tensor"),
        (leaves_torch, None, "x.numpy()", "custom_op"),
        (fixes_size, ({0: "n"},), "torch.ones(3)", "leave that axis out"),
        (counts, ({0: "n"},), "factorial", "leave that axis out"),
        (fixes_size, (None, None), "def fixes_size", "one entry for each argument"),
    ],
)
def test_a_failure_names_the_users_line_and_a_way_out(function, shapes, line, way):
    (found,) = refusal(function, torch.ones(3), dynamic_shapes=shapes).diagnostics
    assert found.location.file == __file__
    assert line in found.location.source
    assert way in found.help


def test_a_sparse_result_is_refused():
    def as_sparse(at, values):
        return torch.sparse_coo_tensor(at, values, (3, 3))

    (found,) = refusal(as_sparse, torch.tensor([[0, 1], [2, 0]]), torch.ones(2)).diagnostics
    assert "sparse" in str(found)


@pytest.mark.parametrize("is_causal", [False, True])
def test_an_encoder_treats_padding_as_eager_does(is_causal):
    class Encoder(nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = nn.TransformerEncoder(
                nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 1
            )

        def forward(self, x, padding):
            future = torch.ones(4, 4, dtype=torch.bool).triu(1) if is_causal else None
            return self.layers(x, future, padding)

    padding = torch.arange(4) >= torch.tensor([[4], [2]])
    export_right(Encoder().eval(), torch.randn(2, 4, 8), padding)


def test_a_sparse_input_is_refused_with_a_way_out():
    (found,) = refusal(lambda a, x: a @ x, torch.eye(3).to_sparse(), torch.ones(3, 2)).diagnostics
    assert "indices and values" in found.help


@pytest.mark.parametrize("opset", [20, 23])
def test_a_dynamic_axis_of_an_attention_mask_may_be_one(opset):
    def attend(q, mask):
        return torch.nn.functional.scaled_dot_product_attention(q, q, q, mask)

    q, shapes = torch.randn(3, 4, 5, 8), ({0: "n", 2: "t"}, {0: "masks", 2: "rows", 3: "columns"})
    options = {"dynamic_shapes": shapes, "opset_version": opset}
    run = load(dispatch.export(attend, (q, torch.randn(3, 1, 5, 5)), **options))
    for shape in [(3, 1, 1, 5), (1, 1, 5, 5), (3, 1, 5, 1)]:
        mask = torch.randn(shape)
        torch.testing.assert_close(run(q, mask)[0], attend(q, mask))
    with pytest.raises(Exception, match="requires a mask that broadcasts"):
        run(q, torch.randn(3, 1, 7, 5))


def test_an_encoder_layer_takes_left_padding_and_needs_no_branch():
    class Encoder(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)

        def forward(self, x, padding):
            return self.layer(x, src_key_padding_mask=padding)

    # Verification cuts this down to one query that sees no key.
    padding = torch.tensor([[1, 1, 0, 0, 0], [0, 0, 0, 0, 0]]).bool()
    sizes = [{0: "batch", 1: "length"}] * 2
    program = dispatch.export(
        Encoder().eval(), (torch.randn(2, 5, 8), padding), dynamic_shapes=sizes
    )
    assert "If" not in [node.op_type for node in program.model.graph]
    assert torch.backends.mha.get_fastpath_enabled()
