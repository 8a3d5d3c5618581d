<?php
// Saves the pages on the standard input as the editor does, then renews the index and the sitemap.

use dokuwiki\Sitemap\Mapper;

define('NOSESSION', true);
require getenv('SITE_ROOT') . '/inc/init.php';

// A revision is its file's date, and the kernel dates files by the true clock.
$EVENT_HANDLER->register_hook('IO_WIKIPAGE_WRITE', 'AFTER', null, function ($event) {
    global $saved_at;
    touch($event->data[0][0], $saved_at);
    clearstatcache();
});
$EVENT_HANDLER->register_hook('COMMON_WIKIPAGE_SAVE', 'AFTER', null, function ($event) {
    global $saved_at;
    if ($event->data['newRevision'] !== $saved_at) {
        $id = $event->data['id'];
        rename(wikiFN($id, $event->data['newRevision']), wikiFN($id, $saved_at));
        $event->data['newRevision'] = $saved_at;
    }
});

foreach (json_decode(stream_get_contents(STDIN)) as $change) {
    $saved_at = time() - $change->age_days * 86400;
    $ID = $change->id;
    saveWikiText($ID, $change->text, '');
    idx_addPage($ID, false, true);
}

// The task runner would do this once a day, and then ping search engines.
@unlink(Mapper::getFilePath());
if (!Mapper::generate()) {
    throw new RuntimeException('DokuWiki wrote no sitemap.');
}
touch(Mapper::getFilePath(), time());
