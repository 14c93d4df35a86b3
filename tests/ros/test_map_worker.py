"""The thread that maintains the node's glass map, without ROS."""

import math

import numpy as np
import pytest

from clearpane.obstacles import Pose
from clearpane.obstacles.glass_map import OCCUPIED, GlassMap
from clearpane.obstacles.glass_map_files import MapFileError, load_glass_map, save_glass_map
from clearpane.results.errors import BadParameterError
from clearpane.results.obstacles import Scan
from clearpane.ros.map_worker import MapObservation, MapWorker
from clearpane.ros.settings import parse_settings
from testing.servers import wait_until

SCAN = Scan.from_laser(-0.2, math.radians(0.5), 10, np.full(48, 2.0), np.full(48, np.nan))


def start_worker(path, grids, **parameters):
    worker = MapWorker(parse_settings({"map_path": str(path), **parameters}), grids.append)
    worker.start()
    return worker


def add_glass_observations(worker):
    for index in range(10):
        worker.add_observation(MapObservation(SCAN, Pose(0, 0, 0), index / 5, Pose(0, 0, 0), "front", None))


def count_saved_glass_cells(path):
    return np.count_nonzero(load_glass_map(path).to_occupancy_grid().data == OCCUPIED)


def test_stop_saves_queued_observations_and_next_start_publishes_them(tmp_path):
    path, grids = tmp_path / "new directory/glass.yaml", []
    worker = start_worker(path, [])
    assert worker.compute_report().code == "no_localization"
    add_glass_observations(worker)
    worker.stop()

    worker = start_worker(path, grids)
    [grid] = wait_until(lambda: grids)
    worker.stop()
    assert np.hypot(*grid.compute_cell_centers_m(grid.data == OCCUPIED).T).mean() == pytest.approx(2, abs=0.05)


def test_failed_save_is_reported_and_retried(tmp_path):
    directory = tmp_path / "maps"
    worker = start_worker(directory / "glass.yaml", [], map_save_period_s=0.1)
    directory.rename(tmp_path / "unmounted")
    add_glass_observations(worker)
    wait_until(lambda: worker.compute_report().code == "map_not_saved")
    directory.mkdir()
    wait_until(lambda: worker.compute_report().code == "ok")
    worker.stop()
    assert count_saved_glass_cells(directory / "glass.yaml") > 10


def test_failed_save_at_stop_raises_map_file_error(tmp_path):
    worker = start_worker(tmp_path / "maps/glass.yaml", [])
    (tmp_path / "maps").rename(tmp_path / "unmounted")
    add_glass_observations(worker)
    with pytest.raises(MapFileError, match="cannot save"):
        worker.stop()


@pytest.mark.parametrize(("frame_id", "expected_text"), [("odom", "is in the frame 'odom'"), ("map", "cannot load")])
def test_unusable_map_raises_bad_parameter_and_keeps_its_files(tmp_path, frame_id, expected_text):
    save_glass_map(GlassMap(frame_id), tmp_path / "glass.yaml")
    if frame_id == "map":
        (tmp_path / "glass.npz").write_bytes(b"")
    contents = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(BadParameterError, match=expected_text):
        start_worker(tmp_path / "glass.yaml", [])
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == contents


def test_new_map_does_not_replace_an_image_with_its_name(tmp_path):
    (tmp_path / "site.pgm").write_bytes(b"the lidar map")
    with pytest.raises(BadParameterError, match=r"site\.pgm"):
        start_worker(tmp_path / "site.yaml", [])
    assert (tmp_path / "site.pgm").read_bytes() == b"the lidar map"


def test_map_of_another_program_is_not_overwritten(tmp_path):
    (tmp_path / "site.pgm").write_bytes(b"P5 1 1 255 \0")
    (tmp_path / "site.yaml").write_text("{image: site.pgm, resolution: 0.05, origin: [0, 0, 0]}")
    with pytest.raises(BadParameterError, match="not written by clearpane"):
        start_worker(tmp_path / "site.yaml", [])
