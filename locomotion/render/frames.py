"""Render a scene to RGB frames, with a camera that tracks the model."""

import math
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from locomotion.compiler.backends.parallel import get_cpu_count
from locomotion.render.rasterizer import composite_frame, draw_instances
from locomotion.render.scene import CAMERA_OFFSET_M, COLORS, FIELD_OF_VIEW_DEG, FOG_RANGE_M, TILE_SIZE_M, Scene

_LIGHT_DIRECTION = np.array([-0.35, 0.6, 0.72])
"""The direction toward the light, in the camera frame."""
_SHADOW_PROJECTION = np.array([[1.0, -0.25, 0.0], [0.0, 0.0, 0.0], [0.0, -0.45, 1.0]])
"""Projects a world point to its shadow on the ground."""
_TEXT_COLOR = (40, 48, 60)
_MAX_THREAD_COUNT = 4  # each needs 64 bytes of buffers per pixel, and the encoder is the bottleneck beyond this


def render_frames(scene: Scene, size: tuple[int, int]) -> Iterator[np.ndarray]:
    """Yield each frame as uint8 of shape (height, width, 3). `size` is (width, height) in pixels."""
    width, height = size
    focal_px = height / 2 / math.tan(math.radians(FIELD_OF_VIEW_DEG) / 2)
    back = np.array(CAMERA_OFFSET_M) / np.linalg.norm(CAMERA_OFFSET_M)
    right = np.cross((0, 1, 0), back) / math.hypot(back[0], back[2])
    view = np.array([right, np.cross(back, right), back])
    thread_count = min(_MAX_THREAD_COUNT, get_cpu_count(), len(scene.time_s))
    depth_buffers, color_buffers = (
        np.zeros((thread_count, 2, 2 * height, 2 * width), dtype) for dtype in (np.float32, np.int32)
    )
    background_colors = np.array([COLORS[name] for name in ("sky", "light tile", "dark tile")], float)
    mesh_arrays = [
        (p.mesh.vertices, p.mesh.normals, np.ascontiguousarray(p.mesh.triangles)) for p in scene.instanced_meshes
    ]
    font = ImageFont.load_default(max(11, height // 36))

    def render_frame(frame_index: int) -> np.ndarray:
        depth, shadow_depth = depth_buffers[frame_index % thread_count]
        color, shadow_color = color_buffers[frame_index % thread_count]
        camera_m = scene.camera_target_m[frame_index] + CAMERA_OFFSET_M
        camera_translation = np.column_stack([np.zeros((3, 3)), camera_m])
        for instanced, mesh in zip(scene.instanced_meshes, mesh_arrays, strict=True):
            transforms = instanced.transforms[frame_index % len(instanced.transforms)]
            colors = np.array(instanced.colors[frame_index % len(instanced.colors)], float)
            in_camera = view @ (transforms - camera_translation)
            draw_instances(*mesh, in_camera, colors, _LIGHT_DIRECTION, 2 * focal_px, depth, color)
            if instanced.casts_shadow:
                in_camera = view @ (_SHADOW_PROJECTION @ transforms - camera_translation)
                draw_instances(*mesh, in_camera, colors, _LIGHT_DIRECTION, 2 * focal_px, shadow_depth, shadow_color)
        frame = np.empty((height, width, 3), np.uint8)
        ground_rows = _compute_ground_rows(view, camera_m, focal_px, size)
        composite_frame(depth, color, shadow_depth, ground_rows, background_colors, frame)
        return frame

    with ThreadPoolExecutor(thread_count) as executor:  # the rasterizer releases the GIL
        futures: deque[Future[np.ndarray]] = deque(
            executor.submit(render_frame, frame_index) for frame_index in range(thread_count)
        )
        for frame_index in range(len(scene.time_s)):
            frame = futures.popleft().result()
            if frame_index + thread_count < len(scene.time_s):  # its buffers are free now
                futures.append(executor.submit(render_frame, frame_index + thread_count))
            _draw_overlay(frame, scene.format_caption(frame_index), scene.legend, font)
            yield frame


def _compute_ground_rows(view: np.ndarray, camera_m: np.ndarray, focal_px: float, size: tuple[int, int]) -> np.ndarray:
    """Return the `ground_rows` argument of `composite_frame`, shape (height, 7)."""
    (width, height), (right, up, back) = size, view
    rays = np.outer((height / 2 - 0.5 - np.arange(height)) / focal_px, up) - right * (width / 2 - 0.5) / focal_px - back
    depth_m = camera_m[1] / np.maximum(-rays[:, 1], 1e-3)
    left_edge = (camera_m + rays * depth_m[:, None])[:, ::2] / TILE_SIZE_M
    steps = np.outer(depth_m / focal_px, right[::2]) / TILE_SIZE_M
    blur = depth_m**2 / camera_m[1] / focal_px / TILE_SIZE_M
    fog = np.interp(depth_m, FOG_RANGE_M, (0, 1))
    return np.column_stack([left_edge, steps, blur, fog * (2 - fog), 1 / depth_m])


def _draw_overlay(
    frame: np.ndarray, caption: str, legend: list[str], font: ImageFont.FreeTypeFont | ImageFont.ImageFont
) -> None:
    """Draw the caption and the legend in the top left corner of `frame`."""
    line_px = int(font.getbbox("Ag")[3] * 1.25)
    corner = frame[: line_px * (len(legend) + 3), : line_px * 14]
    image = Image.fromarray(corner)
    painter = ImageDraw.Draw(image)
    painter.text((line_px, line_px), caption, _TEXT_COLOR, font, anchor="lm")
    for row, name in enumerate(legend):
        y = line_px * (row + 2.3)
        painter.circle((line_px * 1.25, y), line_px / 4, COLORS[name])
        painter.text((line_px * 1.8, y), name, _TEXT_COLOR, font, anchor="lm")
    corner[:] = np.asarray(image)
