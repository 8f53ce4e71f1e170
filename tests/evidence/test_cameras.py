"""The camera sensor, the camera simulator and recognition in images."""

import pickle
from functools import cache
from types import SimpleNamespace

import numpy as np
import pytest
from evidence_cases import NAMES, NOISE, compute_angle_degrees, get_shape, train_recognizer
from matplotlib.colors import rgb_to_hsv

import cortex
from cortex import evidence, sensors

INTRINSICS = np.array([[600.0, 0, 50], [0, 580, 45], [0, 0, 1]])
CAMERA = sensors.Camera(200, 160, 30, depth_noise=0.003)
CAMERA_POSE = sensors.look_at((0.45, 0.1, 0.4), (0, 0, 0.03))


def trace_cylinder(radius, axis_depth):
    """Return the exact depth of a cylinder whose axis is parallel to y."""
    x = (np.arange(100) - INTRINSICS[0, 2]) / INTRINSICS[0, 0]
    a = 1 + x**2
    with np.errstate(invalid="ignore"):
        depth = (axis_depth - np.sqrt(axis_depth**2 - a * (axis_depth**2 - radius**2))) / a
    return np.tile(depth, (90, 1))


@cache
def create_table():
    axis = np.arange(-0.25, 0.25, 0.005)
    points = np.stack(np.meshgrid(axis, axis, [0]), axis=-1).reshape(-1, 3)
    return sensors.Surface(points, 0 * points + [0, 0, 1], 0 * points + [0.5, 0.4, 0.3])


def render_on_table(name, seed, camera=CAMERA):
    """Return the shape on a table in a random rotation, and its image."""
    placed = get_shape(name, 1).tumbled(np.random.default_rng(seed))
    placed = placed.placed(placed.rotation, (0, 0, -(placed.points @ placed.rotation[2]).min()))
    return placed, camera.render(sensors.Scene([placed, create_table()]), CAMERA_POSE, 0, seed)


def compute_bounding_box(mask):
    return mask.any(axis=1, keepdims=True) & mask.any(axis=0)


@pytest.fixture(scope="module")
def recognizer():
    return train_recognizer(goals=True)


@pytest.mark.parametrize("column", [35, 50, 70])
def test_patch_on_a_cylinder_has_its_exact_geometry_and_colour(column):
    depth = trace_cylinder(0.04, 0.5)
    rgb = np.full((90, 100, 3), (200, 30, 90), np.uint8)
    image = sensors.RgbdImage(depth, rgb, INTRINSICS)
    observations = image.observe_pixels([[[40, column]]])
    location = depth[40, column] * np.linalg.solve(INTRINSICS, [column, 40, 1])
    normal = (location - [0, location[1], 0.5]) / 0.04
    np.testing.assert_allclose(observations.location[0, 0], location, atol=5e-5)
    np.testing.assert_allclose(observations.frame[0, 0, 0], normal, atol=0.01)
    np.testing.assert_allclose(np.abs(observations.frame[0, 0, 1]), [0, 1, 0], atol=0.01)
    np.testing.assert_allclose(observations.curvature[0, 0], [0, -25], atol=0.5)
    np.testing.assert_allclose(observations.hsv[0, 0], rgb_to_hsv(rgb[0, 0] / 255), atol=1e-5)


def test_patch_ignores_the_background_and_is_nan_without_depth():
    depth = np.full((90, 100), 0.5)
    depth[:, 52:], depth[:10] = 0.7, np.nan
    rows = sensors.RgbdImage(depth, None, INTRINSICS).observe_pixels([[[40, 50], [5, 5], [95, 5]]])
    np.testing.assert_allclose(rows.frame[0, 0, 0], [0, 0, -1], atol=1e-4)
    assert rows.is_on_object.tolist() == [[True, False, False]]
    assert np.isnan(rows.hsv).all()


def test_rendering_has_perspective_occlusion_and_light():
    near, far = get_shape("ball").placed(position=(0, 0, 0.2)), get_shape("ball")
    camera = sensors.Camera(100, 100, 20, light=sensors.Light(0.5, (1, 1, 2), ambient=1))
    pose = sensors.look_at((0, 0, 0.5), (0, 0, 0))
    image = camera.render(sensors.Scene([far, near]), pose, target=0)
    assert image.mask.sum() < 0.01 * (camera.render(far, pose).depth > 0).sum()
    assert image.depth[50, 50] == pytest.approx(0.27, abs=3e-4)
    np.testing.assert_allclose(image.rgb[50, 50], np.array([0.45, 0.25, 0.1]) * 255, atol=1)
    radius_pixels = camera.intrinsics[0, 0] * np.tan(np.arcsin(0.03 / 0.3))
    assert (image.depth > 0).sum() == pytest.approx(np.pi * radius_pixels**2, rel=0.04)


@pytest.mark.parametrize("mask_kind", ["exact", "box", "none"])
@pytest.mark.parametrize("name", NAMES)
def test_object_on_a_table_is_recognised(recognizer, name, mask_kind):
    image = render_on_table(name, 0)[1]
    mask = {"exact": image.mask, "box": compute_bounding_box(image.mask), "none": None}[mask_kind]
    match = recognizer.recognize_image(image.depth, image.rgb, image.intrinsics, mask=mask)
    assert match.name == name
    assert 0.5 <= match.confidence <= 1


def test_image_match_has_the_pose_in_the_world_and_needs_no_colour(recognizer):
    placed, image = render_on_table("bracket", 1)
    match = recognizer.recognize_image(image.depth, None, image.intrinsics, image.mask, image.pose)
    assert match.name == "bracket"
    assert compute_angle_degrees(match.rotation, placed.rotation) < 5
    np.testing.assert_allclose(match.position, placed.position, atol=0.004)


def test_unknown_object_and_empty_region_get_no_name(recognizer):
    image = render_on_table("mug", 0)[1]
    match = recognizer.recognize_image(image.depth, image.rgb, image.intrinsics, image.mask)
    assert match.name is None
    assert match.confidence < 0.5
    for depth, mask in [(image.depth, 0 * image.mask), (0 * image.depth, None)]:
        match = recognizer.recognize_image(depth, image.rgb, image.intrinsics, mask)
        assert match == evidence.Match(None, 0)
    assert evidence.Recognizer().recognize_image(image.depth, None, image.intrinsics).guess is None


def test_object_learned_from_posed_images_joins_the_known_ones():
    recognizer, scene = train_recognizer(2, ["can"]), get_shape("mug")
    test_image = CAMERA.render(scene, sensors.look_at((0.3, 0.2, 0.3), (0, 0, 0)))
    arguments = test_image.depth, test_image.rgb, test_image.intrinsics
    assert recognizer.recognize_image(*arguments).name is None
    for angle in np.radians([0, 40, 80]):
        pose = sensors.look_at((0.4 * np.cos(angle), 0.4 * np.sin(angle), 0.25), (0, 0, 0))
        image = CAMERA.render(scene, pose, target=0)
        recognizer.learn_image("mug", image.depth, image.rgb, image.intrinsics, image.mask, pose)
    assert recognizer.sim.summary()["modules"]["models"] == 2
    match = recognizer.recognize_image(*arguments)
    assert match.name == "mug"
    assert pickle.loads(pickle.dumps(recognizer)).recognize_image(*arguments).name == "mug"


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"depth": np.full((4, 6), 700, np.uint16)}, "depth: .* millimetres"),
        ({"depth": np.full((4, 6), -0.7)}, "depth: it is negative"),
        ({"rgb": np.ones((4, 6, 3))}, "rgb: it is float64"),
        ({"rgb": np.ones((6, 4, 3), np.uint8)}, r"expected uint8 of shape \(4, 6, 3\)"),
        ({"intrinsics": INTRINSICS.T}, "intrinsics: it is"),
        ({"mask": np.arange(24).reshape(4, 6)}, "mask: it has 23 distinct"),
        ({"pose": 2 * np.eye(4)}, "pose: it must hold a rotation"),
    ],
)
def test_invalid_image_is_refused(recognizer, changes, message):
    arguments = {"depth": np.ones((4, 6)), "rgb": None, "intrinsics": INTRINSICS} | changes
    with pytest.raises(cortex.CortexError, match=message):
        recognizer.recognize_image(**arguments)


@pytest.mark.parametrize(
    ("agent_class", "light"),
    [
        (sensors.DistantAgent, sensors.Light(0.4)),
        (sensors.DistantAgent, sensors.Light(cast=(1.2, 1, 0.75))),
        (sensors.SurfaceAgent, sensors.Light(1.6)),
    ],
)
def test_agents_recognise_objects_under_other_light(recognizer, agent_class, light):
    agent, rng = agent_class(noise=NOISE, light=light), np.random.default_rng(0)
    matches = [recognizer.explore(get_shape(name, 1).tumbled(rng), agent) for name in NAMES]
    assert [match.name for match in matches] == list(NAMES)


def test_agent_explores_without_its_first_camera(recognizer):
    class AgentWithoutFirstCamera(sensors.DistantAgent):
        def sense_patches(self, patches):
            rows = super().sense_patches(patches)
            rows[0] = np.nan
            return rows

    match = recognizer.explore(get_shape("bracket", 1), AgentWithoutFirstCamera(noise=NOISE), 60)
    assert match.name == "bracket"


def test_jump_after_a_miss_is_shorter():
    world = evidence.Exploration(get_shape("hammer"), sensors.DistantAgent(1), jump_every=1)
    start = world.reset(0)["senses"][0]
    offset = np.array([0, 0, -0.19 - start[2]])  # past the end of the handle
    goal = np.hstack([start[:3] + offset, start[3:6]])
    ports = SimpleNamespace(goal=goal[None], evidence=np.ones(1), status=np.zeros(1))
    assert np.isnan(world.step({"modules": ports})["senses"]).all()
    location = world.step({"modules": ports})["senses"][0, :3]
    np.testing.assert_allclose(location, start[:3] + offset / 2, atol=0.003)


def test_camera_pipeline_is_identical_with_an_actor_per_module(ray_instance):
    agent, image = sensors.DistantAgent(2, noise=NOISE), render_on_table("snowman", 0)[1]
    results = []
    for actors in (0, "per-module"):
        with evidence.Recognizer(2, actors=actors, goals=True) as recognizer:
            for name in ("can", "snowman"):
                recognizer.learn(name, agent.survey(get_shape(name), 600))
            matches = [
                recognizer.explore(get_shape("snowman", 1), agent, 60),
                recognizer.recognize_image(image.depth, image.rgb, image.intrinsics, image.mask),
            ]
            assert [match.name for match in matches] == ["snowman"] * 2
            poses = [(match.rotation.tobytes(), match.position.tobytes()) for match in matches]
            results.append((repr(matches), poses, recognizer.sim.digest))
    assert results[0] == results[1]
