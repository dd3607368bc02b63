import itertools

import pytest
import torch

import scene_lib as sl
from scene_lib.applications import pose
from scene_lib.data.figures import IMAGE_SIZE, JOINTS, LIMBS, render_figures


@pytest.fixture(scope="module")
def figures():
    return render_figures(range(500)), render_figures(range(1000, 1100))


def test_figures_are_deterministic_and_joints_lie_on_foreground(figures):
    pixels, joints = figures[1]
    assert torch.equal(render_figures(range(1003, 1004)).pixels[0], pixels[3])
    x, y = (joints[:, list(LIMBS)] * IMAGE_SIZE).long().unbind(2)
    joint_pixels = pixels[torch.arange(100)[:, None], y, x]
    assert (joint_pixels.amax(2) <= 150).float().mean() > 0.9 > 0.3 > (pixels.amax(3) <= 150).float().mean()


def test_pcp_needs_both_ends_and_pdj_scales_with_the_torso(figures):
    truth = figures[1].joints[:1]
    joint = dict(zip(JOINTS, truth[0], strict=True))

    def shift_elbow(distance):
        shifted = truth.clone()
        shifted[0, JOINTS.index("left elbow"), 0] += distance
        return shifted

    upper_arm_length, forearm_length = (
        (joint["left elbow"] - joint[other]).norm() for other in ("left shoulder", "left wrist")
    )
    scores = [
        pose.pcp(shift_elbow(offset), truth).value
        for offset in (0.49 * forearm_length, 0.51 * forearm_length, 0.51 * upper_arm_length)
    ]
    assert scores == pytest.approx([1, 8 / 9, 7 / 9])
    torso_length = (joint["left shoulder"] - joint["right hip"]).norm()
    assert [pose.pdj(shift_elbow(offset * torso_length), truth).value for offset in (0.19, 0.21)] == pytest.approx(
        [1, 13 / 14]
    )


def test_refine_peaks_inverts_heat_map_encoding():
    points = 0.05 + 0.9 * torch.rand(50, 2)
    maps = pose.encode_heat_maps(points)
    torch.testing.assert_close(pose.refine_peaks(maps, maps.argmax(1)), points)


def test_tree_marginals_match_enumeration():
    parents, maps, pairwise = (0, 0, 1, 1, 0), torch.rand(1, 5, 3), torch.rand(5, 3, 3)
    expected = torch.zeros(5, 3)
    for state in itertools.product(range(3), repeat=5):
        pairs = pairwise[range(1, 5), [state[parent] for parent in parents[1:]], state[1:]]
        expected[range(5), state] += maps[0, range(5), state].prod() * pairs.prod()
    torch.testing.assert_close(
        pose.compute_tree_marginals(maps, pairwise, parents)[0], expected / expected.sum(1, keepdim=True)
    )


def test_pose_networks_outperform_mean_pose_and_spatial_model_improves_pdj(figures):
    train, (pixels, truth) = figures
    models = pose.MeanPose(), pose.HolisticPose(16), pose.PartPose(16)
    mean, holistic, parts = (pose.pdj(model.fit(*train).predict(pixels), truth) for model in models)
    unary_only = pose.pdj(models[2].set_params(spatial=False).predict(pixels), truth)
    assert (holistic - mean).interval()[0] > 0.05
    assert (unary_only - mean).interval()[0] > 0.3
    assert (parts - unary_only).interval()[0] > 0
    with pytest.raises(sl.InputError, match="Expected images"):
        models[1].predict(pixels[:, :32])


def test_poses_with_invalid_range_or_shape_raise_input_error(figures):
    pixels, joints = figures[1]
    with pytest.raises(sl.InputError, match="not pixels"):
        pose.PartPose().fit(pixels, IMAGE_SIZE * joints)
    with pytest.raises(sl.InputError, match="Expected poses"):
        pose.pdj(joints[:1], joints)
