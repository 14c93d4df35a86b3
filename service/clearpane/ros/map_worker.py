"""Maintains the node's persistent glass map on its own thread, so that rendering and saving delay no scan."""

import queue
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from clearpane.obstacles import Pose
from clearpane.obstacles.glass_map import GlassMap, OccupancyGrid
from clearpane.obstacles.glass_map_files import MapFileError, list_map_files, load_glass_map, save_glass_map
from clearpane.results.errors import BadParameterError
from clearpane.results.obstacles import Scan
from clearpane.ros.health import HealthReport
from clearpane.ros.settings import NodeSettings

_QUEUE_SIZE = 256
_POLL_PERIOD_S = 0.1
_MAX_PUBLISH_CPU_FRACTION = 0.05  # rendering is proportional to the mapped area, and competes with inference


class MapObservation(NamedTuple):
    """The arguments of `GlassMap.update`."""

    scan: Scan | None
    pose: Pose
    stamp_s: float
    odometry_to_map: Pose
    camera: str
    visible_ranges_m: np.ndarray | None


class MapWorker:
    """Loads or creates the map at `map_path`. After `start`, it updates, publishes and saves the map until `stop`.

    Args:
        settings: The `map_*` parameters.
        publish_grid: Receives the grid at the start, and after each change.

    Raises:
        BadParameterError: The map cannot be loaded or written, or is in another frame. Its files are not changed.
    """

    def __init__(self, settings: NodeSettings, publish_grid: Callable[[OccupancyGrid], None]) -> None:
        self._settings, self._publish_grid = settings, publish_grid
        self._path = Path(settings.map_path).expanduser().resolve()
        if self._path.suffix not in (".yaml", ".yml"):
            raise BadParameterError(f"parameter map_path: it must end in .yaml, got {settings.map_path!r}")
        try:
            self._glass_map = self._open_map()
        except (MapFileError, OSError) as error:
            raise BadParameterError(f"parameter map_path: {error}") from None
        self._observations = queue.Queue[MapObservation](_QUEUE_SIZE)
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run_loop, name="clearpane-map", daemon=True)
        self._errors: dict[str, str] = {}
        self._input_error = "no frame has had a pose yet"
        self._grid: OccupancyGrid | None = None

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        """Add the queued observations, and save the map.

        Raises:
            MapFileError: The map cannot be saved.
        """
        self._stop.set()
        self._thread.join()
        if message := self._errors.get("map_not_saved"):
            raise MapFileError(message)

    def add_observation(self, observation: MapObservation) -> None:
        """Queue `observation` without blocking. It is dropped if a slow disk has filled the queue."""
        self._input_error = ""
        with suppress(queue.Full):
            self._observations.put_nowait(observation)

    def record_missing_pose(self, message: str) -> None:
        """Record that the latest frame has no pose in the map frame, for the reason in `message`."""
        self._input_error = message

    def compute_report(self) -> HealthReport:
        """Return the map's state, for /diagnostics."""
        for code, message in self._errors.copy().items():
            return HealthReport("ERROR", code, message, {})
        if message := self._input_error:
            return HealthReport("WARN", "no_localization", f"the map is not updated: {message}", {})
        return HealthReport("OK", "ok", f"mapping to {self._path}", {})

    def _open_map(self) -> GlassMap:
        frame_id, half_life_s = self._settings.map_frame, self._settings.map_half_life_s
        _, image_path, evidence_path = list_map_files(self._path)
        # The robot's own map has the same format. Saving would replace it, and its walls would become glass.
        for path in (self._path, image_path):
            if path.exists() and not evidence_path.exists():
                raise MapFileError(
                    f"{path} has no {evidence_path.name} beside it, so it was not written by clearpane and will not "
                    "be replaced; choose a new file name"
                )
        if self._path.exists():
            glass_map = load_glass_map(self._path, half_life_s=half_life_s)
            if glass_map.frame_id != frame_id:
                raise MapFileError(f"{self._path} is in the frame {glass_map.frame_id!r}; map_frame is {frame_id!r}")
            return glass_map
        if evidence_path.exists():
            raise MapFileError(
                f"{self._path} is missing and {evidence_path.name} is not; restore one or delete the other"
            )
        glass_map = GlassMap(frame_id, half_life_s=half_life_s)
        self._path.parent.mkdir(parents=True, exist_ok=True)
        save_glass_map(glass_map, self._path)  # fail at startup, not at the first periodic save
        return glass_map

    def _run_loop(self) -> None:
        is_published, is_saved = False, True
        publish_at_s, save_at_s = 0.0, time.monotonic() + self._settings.map_save_period_s
        while not (self._stop.is_set() and self._observations.empty()):
            with suppress(queue.Empty):
                observation = self._observations.get(timeout=_POLL_PERIOD_S)
                self._run_step("map_not_updated", "update", self._update_map, observation)
                is_published = is_saved = False
            if not is_published and time.monotonic() >= publish_at_s and not self._stop.is_set():
                start_cpu_s = time.thread_time()
                is_published = self._run_step("map_not_published", "publish", self._publish_changed_grid)
                min_period_s = (time.thread_time() - start_cpu_s) / _MAX_PUBLISH_CPU_FRACTION
                publish_at_s = time.monotonic() + max(self._settings.map_publish_period_s, min_period_s)
            if not is_saved and time.monotonic() >= save_at_s:
                is_saved = self._run_step("map_not_saved", "save", save_glass_map, self._glass_map, self._path)
                save_at_s = time.monotonic() + self._settings.map_save_period_s
        if not is_saved:
            self._run_step("map_not_saved", "save", save_glass_map, self._glass_map, self._path)

    def _run_step(self, error_code: str, verb: str, function: Callable[..., None], *arguments: object) -> bool:
        """Call `function`, and return whether it succeeded. A failure is reported until the step next succeeds."""
        try:
            function(*arguments)
        except Exception as error:  # the thread must survive, to save the evidence later
            self._errors[error_code] = f"cannot {verb} the glass map {self._path}: {error}"
            return False
        self._errors.pop(error_code, None)
        return True

    def _update_map(self, observation: MapObservation) -> None:
        self._glass_map.update(**observation._asdict())

    def _publish_changed_grid(self) -> None:
        grid, previous = self._glass_map.to_occupancy_grid(), self._grid
        if previous is None or grid.origin_m != previous.origin_m or not np.array_equal(grid.data, previous.data):
            self._publish_grid(grid)
            self._grid = grid
