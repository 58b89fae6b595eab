# shellcheck shell=bash
# llm/media converts audio and video with ffmpeg, and its tests record their own.
apt_install ffmpeg
