<?php
// For `php -S`, which would otherwise answer some unknown paths with the start page.

$path = parse_url($_SERVER['REQUEST_URI'], PHP_URL_PATH);
if ($path === '/' || is_file($_SERVER['DOCUMENT_ROOT'] . $path)) {
    return false;
}
http_response_code(404);
